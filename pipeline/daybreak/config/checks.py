"""The limits of the data checks."""

from typing import Annotated

from pydantic import Field

from daybreak.config.section import Limit, OneOrMore, Section, Text


class CheckConfig(Section):
    max_rejected_share: Limit = Field(default=0.05, ge=0, description="The most unreadable rows, as a share of all.")
    min_volume_ratio: Limit = Field(default=0.55, gt=0, description="The fewest rows, as a share of a usual day's.")
    max_volume_ratio: Limit = Field(default=5.0, gt=1, description="The most rows, as a multiple of a usual day's.")
    max_silent_share: Limit = Field(
        default=0.25, gt=0, description="The share of a usual day's rows that may fall in hours that now have none."
    )
    max_stalled_share: Limit = Field(
        default=0.05, gt=0, description="The share of a stream's events that may belong in hours that have none."
    )
    max_positive_rate_ratio: Limit = Field(
        default=2.0, gt=1, description="The factor by which the odds of a positive may rise or fall."
    )
    max_rate_jump: Limit = Field(
        default=1.25, gt=1, description="The factor by which the rate of positives may jump, beyond its usual spread."
    )
    max_leak: Limit = Field(
        default=0.5, gt=0, description="Rise in the AUC of one feature alone, as a part of the way from usual to 1."
    )
    max_label_reversal: Limit = Field(
        default=0.05, ge=0, description="How negative the label's correlation with earlier days' predictions may be."
    )
    max_missing_increase: Limit = Field(default=0.3, gt=0, description="Rise in a feature's share of missing values.")
    max_unseen_increase: Limit = Field(
        default=0.6, gt=0, description="Rise in a feature's share of new values, as a part of its usual familiar share."
    )
    max_duplicate_increase: Limit = Field(default=0.1, gt=0, description="Rise in the share of repeated rows.")
    max_drift: Limit = Field(
        default=0.4, gt=0, description="How far a feature's distribution may move, from 0 to 1, beyond the usual."
    )
    max_champion_loss: Limit = Field(
        default=0.005, ge=0, description="The AUC that a champion may clearly lose to the one before, on later days."
    )
    lasting_days: int = Field(
        default=3, ge=2, description="So many days that agree with each other are the new normal."
    )
    ignore_features: Annotated[tuple[Text, ...], OneOrMore] = Field(
        default=(), description="Features that are not checked: names, or patterns with * or ?."
    )
    baseline_days: int = Field(default=7, ge=1, description="How many recent good days make the baseline.")
    min_rows: int = Field(default=1000, ge=1, description="Where a usual day is smaller, days are not compared.")
