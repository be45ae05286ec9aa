"""Features that are made from the logs' own past: a sequence, a smoothed mean or a count."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, model_validator

from daybreak.config.section import OneOrMore, Section, Text
from daybreak.config.source import Duration

SEQUENCE_DAYS, SEQUENCE_LENGTH = 90, 50


class HistoryFeature(Section):
    name: Text = Field(description="Names the feature. It is not a column of the logs.")
    by: Annotated[tuple[Text, ...], OneOrMore] = Field(
        min_length=1, description="Whose history it is: a column of ids, or several."
    )
    of: Text | None = Field(default=None, description="Makes a sequence of this categorical feature, newest first.")
    mean: Text | None = Field(default=None, description="Makes a smoothed mean of this column. With neither, a count.")
    where: Text | None = Field(default=None, description="A column of 0 and 1; only rows where it is 1 count.")
    last: int | None = Field(
        default=None, ge=1, le=1000, description=f"The most items in a sequence; by default {SEQUENCE_LENGTH}."
    )
    days: int | None = Field(
        default=None, ge=1, le=3660, description=f"How far back it looks. For a sequence, by default {SEQUENCE_DAYS}."
    )
    lag: Duration | None = Field(
        default=None, description="Such as 10m: also cover the row's own day up to so long before. Callers supply it."
    )

    @property
    def length(self) -> int:
        """The most items in a sequence."""
        return self.last or SEQUENCE_LENGTH

    @property
    def reach_days(self) -> int:
        return self.days or SEQUENCE_DAYS

    @property
    def columns(self) -> list[str]:
        """All that it reads."""
        return [*self.by, *filter(None, (self.of, self.mean, self.where))]

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.of and self.mean:
            raise ValueError(f"{self.name} has both `of` and `mean`. Make a feature of each.")
        if self.last and not self.of:
            raise ValueError(f"{self.name} has `last`, which is for a sequence. Name the column of its items as `of`.")
        if not self.of and not self.days:
            raise ValueError(f"{self.name} needs `days`, the number of days to look back; or `of`, for a sequence.")
        if self.lag is not None and not timedelta(0) < self.lag < timedelta(days=1):
            raise ValueError(f"{self.name} needs a lag above zero, so that no row sees itself, and below a day.")
        return self
