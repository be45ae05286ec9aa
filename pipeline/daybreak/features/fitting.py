"""Fit vocabularies and transforms to the training rows. One task finishes each feature; the driver sees no values."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.export import TablesPlace
from daybreak.config.features import CategoricalFeature, Feature, FeaturesConfig
from daybreak.features.mapped_vocabulary import CHAIN_SUFFIX
from daybreak.features.schema import SCHEMA_FILE, Input, Schema, unfitted
from daybreak.features.training_rows import TrainingRows
from daybreak.features.transforms import as_floats, fit_numeric, fit_vector
from daybreak.features.vocabulary import (
    COUNTS,
    add_counts,
    count_values,
    extend_vocabulary,
    read_vocabulary,
    warn_of_lone_values,
    write_vocabulary,
)
from daybreak.hashing import to_unit
from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import KEY
from daybreak.spark import Cluster
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest

SAMPLE_ROWS, SAMPLE_VECTORS = 1_000_000, 4096
"""For means, deviations and quantiles."""


def fit_schema(
    cluster: Cluster,
    features: FeaturesConfig,
    rows: TrainingRows,
    parent: Location | None,
    folder: Location,
    redefined: Collection[str],
    tables: TablesPlace,
) -> tuple[Schema, list[str]]:
    """Fit the schema and its vocabularies, and write them into `folder`. Returns it with any warnings.

    `parent` is the folder of those that they extend.
    The `redefined` inputs are derived in a new way, so the parent's statistics do not describe them.
    """
    before = {each.name: each for each in require_manifest(parent / SCHEMA_FILE, Schema).inputs} if parent else {}
    inputs, unfinished, histories = {}, [], {each.name: each for each in features.history}
    for feature in features.entries:
        each = unfitted(feature).model_copy(update={"history": histories.get(feature.name)})
        each = inputs[feature.name] = _inheriting(each, before.get(feature.name), feature.name in redefined)
        has_vocabulary = each.kind in ("categorical", "multi_hot") and not each.hash_buckets and not each.table
        if has_vocabulary or (each.transform in ("standardise", "buckets") and not each.is_inherited):
            unfinished.append((feature, each))
    counted = [each for each in inputs.values() if not (each.history and each.table)]  # a sequence only repeats ids
    users = [[user for user in counted if each.name in (user.name, user.table)] for _, each in unfinished]
    types = Schema(inputs=tuple(inputs.values())).columns
    columns = {user.name: types[user.name] for group in users for user in group}
    today = max(row_range.day for row_range in rows.row_ranges)
    fitter = _Fitter(unfinished, users, columns, parent, folder, today, tables)
    fitted = cluster.shuffle(fitter.observe, fitter.finish, rows.tasks(cluster.slots, columns), len(unfinished))
    inputs |= {each.name: each for each, _ in fitted}
    schema = Schema(
        inputs=tuple(_sharing(each, inputs[each.table]) if each.table else each for each in inputs.values())
    )
    (folder / SCHEMA_FILE).write(schema.to_bytes())
    return schema, [warning for _, warning in fitted if warning]


def _inheriting(each: Input, before: Input | None, is_redefined: bool) -> Input:
    if before is None or not each.is_like(before):
        return each
    each = each.model_copy(update={"length": before.length})
    if before.is_provisional or (each.transform and (is_redefined or each.history != before.history)):
        return each
    fitted = {key: getattr(before, key) for key in ("mean", "scale", "edges", "means", "scales", "rows", "vocabulary")}
    return each.model_copy(update=fitted | {"is_inherited": True})


def _sharing(each: Input, owner: Input) -> Input:
    return each.model_copy(update={key: getattr(owner, key) for key in ("rows", "vocabulary", "hash_buckets")})


def _drawn(vectors: pa.Table) -> pa.Table:
    """Draw the rows that come first in the shuffled order, so that even a rare vector has a sample."""
    return vectors.take(np.argsort(np.asarray(vectors[KEY]))[:SAMPLE_VECTORS])


@dataclass(frozen=True)
class _Fitter:
    unfinished: list[tuple[Feature, Input]]
    users: list[list[Input]]
    """For each, the inputs whose values count towards it."""
    columns: dict[str, ColumnType]
    parent: Location | None
    folder: Location
    today: date
    tables: TablesPlace

    def observe(self, task: TrainingRows) -> Iterator[tuple[int, pa.Table]]:
        for day, row_ranges in groupby(task.row_ranges, lambda row_range: row_range.day):
            rows = pa.concat_tables(task.read(row_range, self.columns) for row_range in row_ranges)
            is_sampled = to_unit(np.asarray(rows[KEY])) < SAMPLE_ROWS / task.count
            for index, each in ((index, user) for index, users in enumerate(self.users) for user in users):
                values = rows[each.name]
                if each.kind == "numeric":
                    yield index, pa.table({"value": values.filter(is_sampled).drop_null()})
                elif each.kind == "vector":
                    yield index, _drawn(pa.table({"value": values, KEY: rows[KEY]}).filter(values.is_valid()))
                else:
                    yield index, count_values(pc.list_flatten(values) if each.kind == "multi_hot" else values, day)

    def finish(self, index: int, pieces: Iterable[pa.Table]) -> tuple[Input, str | None]:
        """Fit one input, and say what is wrong with it, if anything is."""
        feature, each = self.unfinished[index]
        if each.kind == "vector":
            return fit_vector(each, _drawn(pa.concat_tables(pieces))["value"].combine_chunks()), None
        if not isinstance(feature, CategoricalFeature):
            return fit_numeric(each, as_floats(pa.concat_tables(pieces)["value"])), None
        before = self.parent / each.vocabulary if self.parent and each.vocabulary else None
        inherited = read_vocabulary(before) if before else COUNTS.empty_table()
        vocabulary = extend_vocabulary(inherited, add_counts(pieces), feature, self.today)
        name = unique_name(CHAIN_SUFFIX if self.tables == "beside" else ".parquet")
        write_vocabulary(self.folder / name, vocabulary, before)
        rows = max(each.rows, (pc.max(vocabulary["row"]).as_py() or 0) + 1)
        return each.model_copy(update={"vocabulary": name, "rows": rows}), warn_of_lone_values(each.name, vocabulary)
