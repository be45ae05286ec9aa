"""The geometry of the pages' charts. The templates draw them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import ClassVar

TICKS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def around(cls, values: Iterable[float]) -> "Axis":
        """Make an axis around the values, with round numbers at both ends."""
        ordered = sorted(values) or [0]
        least = (ordered[-1] - ordered[0] or abs(ordered[0]) or 1) / TICKS
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least * 0.999)
        first = math.floor(ordered[0] / step + 1e-9)
        last = max(first + 1, math.ceil(ordered[-1] / step - 1e-9))
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        return cls(
            first * step, last * step, [(at * step, f"{at * step:,.{decimals}f}") for at in range(first, last + 1)]
        )

    @classmethod
    def of_days(cls, days: Iterable[date], most_ticks: int = 10) -> "Axis":
        """Make an axis of days, whose values are ordinals."""
        ordered = sorted(day.toordinal() for day in days)
        marked = range(ordered[0], ordered[-1] + 1, 1 + (ordered[-1] - ordered[0]) // most_ticks)
        return cls(ordered[0] - 0.5, ordered[-1] + 0.5, [(at, f"{date.fromordinal(at):%b %d}") for at in marked])

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Plot:
    across: Axis
    up: Axis
    width: int = 300
    height: int = 220

    left: ClassVar[int] = 46
    top: ClassVar[int] = 8

    @property
    def right(self) -> int:
        return self.width - 14

    @property
    def bottom(self) -> int:
        return self.height - 24

    def x(self, value: float) -> float:
        return round(self.left + self.across.share(value) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        return round(self.bottom - self.up.share(value) * (self.bottom - self.top), 1)

    def points(self, pairs: Iterable[Sequence[float]]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in pairs)
