"""The encode stage: training rows become shuffled examples, under vocabularies that extend the parent's."""

import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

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
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest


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
    seconds: float
    warnings: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return sum(sum(file.group_rows) for file in self.files)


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

    def write(part: TrainingRows) -> list[tuple[ExampleFile, float, float]]:
        tasks = part.tasks(cluster.slots, schema.columns)
        encoder = _Encoder(schema, run_folder / name, len(tasks), file_format)
        return cluster.shuffle(encoder.scatter, encoder.write, tasks, len(tasks))

    written = write(rows)
    return Encoding(
        folder=name,
        file_format=file_format,
        files=[file for file, _, _ in written],
        holdout=[file for file, _, _ in write(holdout)] if holdout else [],
        positive_weight=sum(positive for _, positive, _ in written),
        negative_weight=sum(negative for _, _, negative in written),
        seconds=time.monotonic() - started,
        warnings=tuple(warnings),
    )


@dataclass(frozen=True)
class _Encoder:
    schema: Schema
    folder: Location
    file_count: int
    file_format: ExampleFormat

    def scatter(self, task: TrainingRows) -> Iterator[tuple[int, pa.Table]]:
        columns = self.schema.columns
        clean = pa.concat_tables(task.read(row_range, columns) for row_range in task.row_ranges)
        targets = {LABEL: clean[LABEL], WEIGHT: clean[WEIGHT].cast(pa.float32()), KEY: clean[KEY]}
        examples = pa.table(encode_columns(self.schema, self.folder / "features", clean) | targets).combine_chunks()
        files = (to_unit(np.asarray(examples[KEY])) * self.file_count).astype(np.int32)
        order = np.argsort(files, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(files[order])) + 1) if len(order) else ():
            yield int(files[rows[0]]), examples.take(rows)

    def write(self, _: int, pieces: Iterable[pa.Table]) -> tuple[ExampleFile, float, float]:
        examples = pa.concat_tables(pieces).combine_chunks()
        examples = examples.drop_columns(KEY).take(np.argsort(np.asarray(examples[KEY])))
        negative, positive = np.bincount(np.asarray(examples[LABEL]), np.asarray(examples[WEIGHT]), minlength=2)
        return write_examples(self.folder / "examples", examples, self.file_format), float(positive), float(negative)
