"""The encode stage: training rows become shuffled examples, under vocabularies that extend the parent's."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.config.export import TablesPlace
from daybreak.config.features import FeaturesConfig
from daybreak.features.examples import ExampleFile, ExampleFormat, write_examples
from daybreak.features.fitting import fit_schema
from daybreak.features.schema import Schema
from daybreak.features.training_rows import TrainingRows
from daybreak.features.transforms import encode_columns
from daybreak.hashing import to_unit
from daybreak.rows.metadata import KEY, LABEL, WEIGHT
from daybreak.spark import Cluster
from daybreak.storage.artifacts import Checksums, unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest
from daybreak.tasks.task import LabelSums, Task, is_lone_binary


class Encoding(Manifest):
    folder: str
    """Within the run's folder. It holds `features` and `examples`."""
    file_format: ExampleFormat
    files: list[ExampleFile]
    """In the shuffled order."""
    holdout: list[ExampleFile] = []  # noqa: RUF012 - pydantic copies it
    """For a model that reports on it while it learns."""
    positive_weight: float
    negative_weight: float
    """Of the rows whose main label is above 0, and of the others."""
    labels: dict[str, LabelSums] = {}  # noqa: RUF012
    """By column, the labels that are stored as floats, with NaN for unknown. A lone binary label is an integer."""
    carried: Checksums = {}  # noqa: RUF012
    """The files in `features` with the history for callers. No stage reads them that would notice damage."""
    seconds: float
    warnings: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return sum(sum(file.group_rows) for file in self.files)

    def label_sums(self, tasks: Sequence[Task]) -> dict[str, LabelSums]:
        """Give the sums of each task's labels, by its name."""
        positive = self.positive_weight
        binary = LabelSums(weight=positive + self.negative_weight, total=positive, squares=positive)
        return {task.name: self.labels.get(task.label_column, binary) for task in tasks}


class _Written(NamedTuple):
    file: ExampleFile
    positive_weight: float
    negative_weight: float
    labels: dict[str, LabelSums]


def encode(
    cluster: Cluster,
    features: FeaturesConfig,
    rows: TrainingRows,
    parent_features: Location | None,
    run_folder: Location,
    file_format: ExampleFormat,
    redefined: Collection[str] = (),
    holdout: TrainingRows | None = None,
    tables: TablesPlace = "inside",
) -> Encoding:
    name, started = f"encoded/{unique_name()}", time.monotonic()
    folder = run_folder / name / "features"
    schema, warnings = fit_schema(cluster, features, rows, parent_features, folder, redefined, tables)

    floats = [] if is_lone_binary(rows.learns) else [task.label_column for task in rows.learns]

    def write(part: TrainingRows) -> list[_Written]:
        tasks = part.tasks(cluster.slots, schema.columns)
        encoder = _Encoder(schema, run_folder / name, len(tasks), file_format, floats)
        return cluster.shuffle(encoder.scatter, encoder.write, tasks, len(tasks))

    written = write(rows)
    return Encoding(
        folder=name,
        file_format=file_format,
        files=[each.file for each in written],
        holdout=[each.file for each in write(holdout)] if holdout else [],
        positive_weight=sum(each.positive_weight for each in written),
        negative_weight=sum(each.negative_weight for each in written),
        labels={name: sum((each.labels[name] for each in written), LabelSums()) for name in floats},
        seconds=time.monotonic() - started,
        warnings=tuple(warnings),
    )


@dataclass(frozen=True)
class _Encoder:
    schema: Schema
    folder: Location
    file_count: int
    file_format: ExampleFormat
    float_labels: Sequence[str]

    def scatter(self, task: TrainingRows) -> Iterator[tuple[int, pa.Table]]:
        columns = self.schema.columns
        clean = pa.concat_tables(task.read(row_range, columns) for row_range in task.row_ranges)
        targets = {LABEL: clean[LABEL], WEIGHT: clean[WEIGHT].cast(pa.float32()), KEY: clean[KEY]}
        targets |= {name: clean[name].cast(pa.float32()).fill_null(np.nan) for name in self.float_labels}
        examples = pa.table(encode_columns(self.schema, self.folder / "features", clean) | targets).combine_chunks()
        files = (to_unit(np.asarray(examples[KEY])) * self.file_count).astype(np.int32)
        order = np.argsort(files, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(files[order])) + 1) if len(order) else ():
            yield int(files[rows[0]]), examples.take(rows)

    def write(self, _: int, pieces: Iterable[pa.Table]) -> _Written:
        examples = pa.concat_tables(pieces).combine_chunks()
        examples = examples.drop_columns(KEY).take(np.argsort(np.asarray(examples[KEY])))
        weights = np.asarray(examples[WEIGHT], np.float64)
        negative, positive = np.bincount(np.asarray(examples[LABEL]) > 0, weights, minlength=2)
        labels = {name: _sums(np.asarray(examples[name], np.float64), weights) for name in self.float_labels}
        file = write_examples(self.folder / "examples", examples, self.file_format)
        return _Written(file, float(positive), float(negative), labels)


def _sums(labels: NDArray[np.float64], weights: NDArray[np.float64]) -> LabelSums:
    labels, weights = labels[is_known := ~np.isnan(labels)], weights[is_known]
    return LabelSums(weight=weights.sum(), total=weights @ labels, squares=weights @ labels**2)
