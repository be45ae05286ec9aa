"""What a command opens once and hands to each stage, and whether Spark or the driver does a stage's work."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from heapq import nlargest

from daybreak.config.history import HistoryFeature
from daybreak.ingest.manifest import CleanDay
from daybreak.registry.store import Registry
from daybreak.spark import Cluster, InlineCluster
from daybreak.storage.location import DamagedError, Location
from daybreak.storage.tables import values_per_row

ENCODING_COST = 0.1
"""What encoding a row counts for, beside scoring one. It is quicker, and Spark's shuffle adds half again to it."""


@dataclass(frozen=True)
class Resources:
    cluster: Cluster
    work: Location
    registry: Registry
    row_width: float = 1
    """The number of values in a usual row."""

    def folder_of(self, run: str) -> Location:
        return self.work / f"runs/{run}"

    def sized_for(self, *, scored_rows: int = 0, encoded_rows: int = 0) -> "Resources":
        """Go on with Spark, or without it, as suits work on so many rows."""
        rows = scored_rows + encoded_rows * ENCODING_COST
        return replace(self, cluster=self.cluster.sized_for(values=round(rows * self.row_width)))

    @property
    def is_in_driver(self) -> bool:
        return isinstance(self.cluster, InlineCluster)


def row_width(day: CleanDay, history: Sequence[HistoryFeature]) -> float:
    """Count the values of a usual row. One column may hold a thousand: a list, a vector or a history's sequence."""
    width = 0.0
    for part in nlargest(1, day.parts, key=lambda part: part.rows):
        with suppress(DamagedError):  # it is made again if a stage needs its rows
            width = values_per_row(day.folder / part.path)
    return max(width, len(day.conversion.columns)) + sum(each.length if each.of else 1 for each in history)
