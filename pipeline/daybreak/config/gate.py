"""How models are judged: the holdout, and the gate's limits."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from daybreak.config.section import Limit, OneOrMore, Section, Text
from daybreak.record import STORED


class HoldoutConfig(Section):
    fraction: float = Field(default=0.2, gt=0, lt=1, description="The newest share of the day's rows.")
    days: int | None = Field(default=None, ge=1, description="Hold out the last days instead.")
    seed: int = Field(default=0, ge=0, description="Orders rows that have the same timestamp, or none.")
    min_positives: int = Field(default=0, ge=0, description="Extend the holdout backwards until it has this many.")

    @model_validator(mode="after")
    def _one_size(self, info: ValidationInfo) -> Self:
        if self.days and "fraction" in self.model_fields_set and info.context != STORED:
            raise ValueError("give fraction or days, not both.")
        return self


class GateConfig(Section):
    min_positives: int = Field(default=50, ge=2, description="With fewer of either class in the holdout: held.")
    min_auc: Limit = Field(default=0.5, ge=0, le=1, description="The floor that AUC must clearly exceed.")
    max_ne: Limit = Field(default=1.05, gt=0, description="Ceiling on normalized entropy; 1 is the base rate's.")
    max_calibration_ratio: Limit = Field(
        default=1.5, gt=1, description="The factor by which predicted positives may differ from observed."
    )
    max_auc_loss: Limit = Field(default=0.002, ge=0, description="The AUC lost to the champion, beyond noise.")
    max_ne_loss: Limit = Field(default=0.01, ge=0, description="The normalized entropy lost to it, beyond noise.")
    max_auc_decline: Limit = Field(default=0.005, ge=0, description="The AUC lost over many promotions, beyond noise.")
    slices: Annotated[tuple[Text, ...], OneOrMore] = Field(
        default=(), description="Columns whose values are each measured and judged apart."
    )
    max_slice_values: int = Field(default=20, ge=1, le=200, description="How many of each one's commonest values.")
    max_slice_auc_loss: Limit = Field(default=0.01, ge=0, description="The AUC lost in one slice, beyond noise.")
    group_by: Text | None = Field(default=None, description="An id, such as the user, within which AUC is judged too.")
    max_group_auc_loss: Limit = Field(default=0.002, ge=0, description="The AUC lost within those ids, beyond noise.")
    collapse_share: Limit = Field(
        default=0.6, gt=0, le=1, description="A champion that loses this share of its AUC above 0.5 has collapsed."
    )
    when_unsure: Literal["hold", "keep"] = Field(
        default="hold", description="Where the gate cannot tell: hold the model for a person, or keep the champion."
    )
    accept_changes: bool = Field(default=False, description="Always promote despite changed labels, inputs or outputs.")
