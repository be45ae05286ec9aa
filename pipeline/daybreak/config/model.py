"""The model."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from daybreak.config.section import Section


class ModelConfig(Section):
    kind: Literal["dlrm", "dcnv2"] = Field(default="dlrm", description="The kind of model.")
    embedding_dim: int = Field(default=16, ge=1, description="The width of every embedding.")
    bottom_mlp: tuple[PositiveInt, ...] | None = Field(
        default=None, min_length=1, description="Layer widths, ending in embedding_dim. By default 64, then that."
    )
    top_mlp: tuple[PositiveInt, ...] = Field(default=(256, 128, 1), min_length=1, description="Widths, ending in 1.")
    linear: bool = Field(default=True, description="Add a linear term in the inputs, which helps on small data.")
    cross_layers: int = Field(default=2, ge=1, description="DCNv2's cross layers.")
    cross_rank: PositiveInt | None = Field(default=None, description="Their rank. By default it is full.")
    structure: Literal["stacked", "parallel"] = Field(
        default="stacked", description="Whether DCNv2's top MLP follows the cross layers, or runs beside them."
    )

    @property
    def bottom_widths(self) -> tuple[int, ...]:
        return self.bottom_mlp or (64, self.embedding_dim)

    def differences(self, other: "ModelConfig") -> list[str]:
        """The keys in which the two describe different models."""
        ours, theirs = (dict(model) | {"bottom_mlp": model.bottom_widths} for model in (self, other))
        return [key for key in ours if ours[key] != theirs[key]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (last := self.bottom_widths[-1]) != self.embedding_dim and self.kind == "dlrm":
            raise ValueError(f"bottom_mlp ends in {last}; end it in embedding_dim, {self.embedding_dim}.")
        if self.top_mlp[-1] != 1:
            raise ValueError(f"top_mlp ends in {self.top_mlp[-1]}; end it in 1, the score.")
        changed = self.model_dump(exclude_defaults=True).keys() & {"cross_layers", "cross_rank", "structure"}
        if changed and self.kind != "dcnv2":
            raise ValueError(f"{min(changed)} is a setting of kind: dcnv2. Remove it, or change the kind.")
        return self
