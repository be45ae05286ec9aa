"""The rows that a run trains on, as Spark's tasks read them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from daybreak.features.history.columns import HistoryColumns
from daybreak.hashing import mix, seeded, to_unit
from daybreak.rows.clean import compact_column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import KEY, LABEL, WEIGHT, Mask, keys_of, label_column, with_column
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange, in_groups
from daybreak.storage.location import Location
from daybreak.storage.tables import open_table
from daybreak.tasks.task import ONE_TASK, AnyTask, is_lone_binary

VALUES_PER_TASK = 30_000_000


def typed_rows(work: Location, row_range: RowRange, columns: dict[str, ColumnType]) -> pa.Table:
    """Read the columns in the given types, text as dictionaries, with labels, weight and key."""
    rows = read_range(work, row_range, list(columns), text_as_dictionaries=True)
    weights = rows[WEIGHT] if WEIGHT in rows.column_names else np.ones(len(rows))
    typed = {name: compact_column_as(rows, name, kind) for name, kind in columns.items()}
    labels = {name: rows[name] for name in rows.column_names if name == LABEL or name.startswith(label_column(""))}
    return pa.table(typed | labels | {WEIGHT: weights, KEY: rows[KEY]})


@dataclass(frozen=True)
class TrainingRows:
    work: Location
    row_ranges: Sequence[RowRange]
    count: int
    """Before negatives are sampled."""
    seed: int
    negative_rate: float
    learns: Sequence[AnyTask] = ONE_TASK
    history: HistoryColumns = field(default_factory=HistoryColumns)

    def tasks(self, slots: int, columns: Collection[str]) -> list["TrainingRows"]:
        """Cut the rows into Spark's tasks.

        They are of one size and come in full rounds, so that no slot waits for the last.
        """
        rows = sum(row_range.file_rows for row_range in self.row_ranges)
        most_rows = int(VALUES_PER_TASK / self._values_per_row(columns))
        rounds = math.ceil(rows / most_rows / slots)
        groups = in_groups(self.row_ranges, min(most_rows, max(100_000, math.ceil(rows / rounds / slots))))
        return [replace(self, row_ranges=group) for group in groups]

    def read(self, row_range: RowRange, columns: dict[str, ColumnType]) -> pa.Table:
        """Read a task's rows. The key becomes the row's place in the shuffled order, which no partitioning affects."""
        rows = self.history.among(columns).added_to(typed_rows(self.work, row_range, columns), row_range)
        places = seeded(mix(keys_of(rows)) + np.uint64(row_range.day.toordinal()), self.seed, "shuffle")
        rows = rows.drop_columns(KEY).append_column(KEY, pa.array(places))
        return rows if self.negative_rate == 1 else self._sampled(rows, to_unit(mix(places)) < self.negative_rate)

    def _sampled(self, rows: pa.Table, is_drawn: Mask) -> pa.Table:
        """Keep the rows with a label above 0, and those drawn of the others.

        These weigh more for it; but a lone binary task corrects its logit instead, which adds less noise.
        """
        is_positive = np.any([np.asarray(rows[task.label_column]) > 0 for task in self.learns], 0)
        if not is_lone_binary(self.learns):
            weights = np.asarray(rows[WEIGHT]) / np.where(is_positive, 1, self.negative_rate)
            rows = with_column(rows, WEIGHT, pa.array(weights))
        return rows.filter(is_positive | is_drawn)

    def _values_per_row(self, columns: Collection[str]) -> float:
        """Estimate a row's number of values.

        Each item of a list counts. The footer of the newest large file stands for all.
        """
        row_range = max(reversed(self.row_ranges), key=lambda each: each.file_rows)
        with open_table(self.work / row_range.path) as file:
            group = file.metadata.row_group(0)
            chunks = [group.column(index) for index in range(group.num_columns)]
        lists = [chunk for chunk in chunks if chunk.path_in_schema.rpartition(".list.")[0] in columns]
        items = sum(chunk.num_values for chunk in lists) / group.num_rows + self.history.among(columns).most_items
        return float(2 + len(columns) + items)
