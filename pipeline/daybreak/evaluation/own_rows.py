"""Make the holdout's rows again for a model that learnt other joins or another `derive` than today's.

Today's clean columns would be values that it has never seen, and it would look worse than it is.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.features.schema import Schema
from daybreak.hashing import mix
from daybreak.ingest.file_sample import sample_logs
from daybreak.ingest.files import pattern_for
from daybreak.ingest.job import run_plan, writer_for
from daybreak.ingest.manifest import CleanDay, Conversion
from daybreak.ingest.tables.find import find_data
from daybreak.ingest.unlabelled import as_learnt, plan_inputs
from daybreak.rows.clean import read_clean
from daybreak.rows.meaning import Meaning, OwnShaping
from daybreak.rows.metadata import COPY_BITS, ITEM, LINE, origins_of
from daybreak.rows.names import resolve
from daybreak.spark import Cluster
from daybreak.split.row_ranges import RowRange
from daybreak.storage.location import Location

MOST_LOST_ROWS, MOST_LOST_SHARE = 10, 0.01
"""So many rows may be unreadable to the model, and are scored as missing. More mean that the logs have changed."""


class ShapedFile(NamedTuple):
    location: Location
    first_line: int
    last_line: int


@dataclass(frozen=True)
class OwnRows:
    files: dict[str, list[ShapedFile]]
    """By the digest of the log file that they came from."""

    def matching(self, row_range: RowRange, rows: pa.Table, names: list[str]) -> pa.Table | None:
        """Find the model's own form of each of these rows, in their order. None where too many have none."""
        first, last = (each.as_py() or 0 for each in pc.min_max(rows[LINE]).values())
        files = [
            each for each in self.files.get(row_range.source, []) if each.first_line <= last and first <= each.last_line
        ]
        if not files:
            return None
        own = pa.concat_tables([read_clean(each.location, names) for each in files], promote_options="default")
        if (by_item := ITEM in own.column_names) and ITEM not in rows.column_names:
            return None
        places = pc.index_in(pa.array(_contents(rows, by_item)), pa.array(_contents(own, by_item)))
        return own.take(places) if places.null_count <= max(MOST_LOST_ROWS, MOST_LOST_SHARE * len(rows)) else None


def needs_own_rows(own: OwnShaping, meaning: Meaning, today: LogsConfig, conversion: Conversion) -> bool:
    """Tell whether today's clean rows hold any of a model's inputs in another form than it learnt."""
    source = today.source
    stored = {
        name: conversion.types[found].storage for name in meaning.inputs if (found := resolve(name, conversion.types))
    }
    return bool(
        meaning.redefined(Meaning.of(today, {}), meaning.inputs)
        or (own.timezone != today.timezone and meaning.derivations(meaning.inputs))
        or any(join not in source.joins for join in own.source.joins)
        or any(source.explode.get(name) != listed for name, listed in own.source.explode.items())
        or any(storage not in (meaning.inputs[name], "text", "integer") for name, storage in stored.items())
    )


def make_own_rows(
    cluster: Cluster, today: LogsConfig, own: OwnShaping, schema: Schema, days: Sequence[CleanDay], folder: Location
) -> OwnRows:
    """Convert the days' logs again into `folder`, as `predict` would for this model."""
    own = own._replace(side_tables=own.side_tables or ())  # a verdict must not rest on a guess that a table has moved
    by_digest = defaultdict[str, list[ShapedFile]](list)
    for clean in days:
        config, pattern = as_learnt(today, own, schema.features, clean.day), pattern_for(today.source.path, clean.day)
        if not (files := find_data(pattern, config.folder)):
            raise PermanentError(f"No file matches {pattern} any more.")
        plan = plan_inputs(config, sample_logs(files, config), clean.day)
        by_name = defaultdict(list)  # logs may have moved since they were converted
        for tally in run_plan(cluster, plan, writer_for(plan, folder, assigns_days=False)):
            if tally.part:
                shaped = ShapedFile(folder / tally.part.path, tally.first_line, tally.last_line)
                by_name[plan.logs.files[tally.source].location.name].append(shaped)
        for source in clean.manifest.sources:
            by_digest[source.digest] += by_name[source.uri.rpartition("/")[2]]
    return OwnRows(dict(by_digest))


def _contents(rows: pa.Table, by_item: bool) -> NDArray[np.uint64]:
    """Hash each row as it stood in its file. Copies share a hash, as they share their inputs."""
    items = np.asarray(rows[ITEM].fill_null(0)).astype(np.uint64) if by_item else np.uint64(0)
    return mix(origins_of(rows) >> COPY_BITS) + items
