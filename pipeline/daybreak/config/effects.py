"""GDMix's coordinates."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from daybreak.config.section import OneOrMore, Section, Text

Names = Annotated[tuple[Text, ...], OneOrMore]


class FixedEffect(Section):
    kind: Literal["linear", "dlrm", "dcnv2", "custom"] = Field(
        default="linear", description="Logistic regression, or a network with the other settings under model and train."
    )
    features: Names | None = Field(default=None, description="Names or patterns. By default all but the entities.")
    l2: float = Field(default=1.0, gt=0, description="The penalty is l2 / 2 times each squared coefficient.")
    intercept: bool = Field(default=True, description="Whether it has one.")
    intercept_l2: float = Field(default=0.0, ge=0, description="The intercept's own penalty; 0 leaves it free.")
    offset: Text | None = Field(default=None, description="A column of logits, added as they are.")
    max_iterations: PositiveInt = Field(default=300, description="Of L-BFGS in each sweep. Each reads the rows once.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        changed = self.model_dump(exclude_defaults=True).keys() - {"kind", "features"}
        if changed and self.kind != "linear":
            raise ValueError(f"{min(changed)} is a setting of kind: linear. Remove it, or change the kind.")
        if self.features == () and (self.kind != "linear" or not self.intercept):
            raise ValueError("it has nothing to learn. Give it features.")
        return self


class RandomEffect(Section):
    entity: Text = Field(description="A column of ids. Each id gets a model of its own.")
    features: Names = Field(default=(), description="Names or patterns. With none, each id has only an intercept.")
    l2: float = Field(default=8.0, gt=0, description="The penalty is l2 / 2 times each squared coefficient.")
    intercept: bool = Field(default=True, description="Whether each id has one.")
    intercept_l2: float = Field(default=1.0, ge=0, description="The intercept's own penalty; 0 leaves it free.")
    min_rows: PositiveInt = Field(default=1, description="An id gets its first model in a run that has so many rows.")
    max_rows: PositiveInt | None = Field(default=None, description="An id with more learns a sample, weighted up.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.features and not self.intercept:
            raise ValueError(f"{self.entity} has nothing to learn. Give it features, or an intercept.")
        if self.max_rows and self.max_rows < self.min_rows:
            raise ValueError(f"max_rows is below min_rows, {self.min_rows}. Raise it.")
        return self
