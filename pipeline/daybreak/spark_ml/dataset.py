"""Spark writes a DataFrame's rows into the store, as Parquet that the pipeline's readers can deal out."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql

from daybreak.errors import PermanentError
from daybreak.features.examples import ExampleFile, write_examples
from daybreak.record import Record
from daybreak.spark import carried, reported
from daybreak.spark_ml.columns import Column, named
from daybreak.spark_ml.params import EstimatorSettings, ParameterError
from daybreak.spark_ml.shapes import Columns
from daybreak.storage.aws_variables import shared_variables
from daybreak.storage.location import Location

FILE_BYTES = 32 << 20
HELD, ORDER = "held", "order"


class Dataset(Record):
    folder_uri: str
    training: list[ExampleFile]
    validation: list[ExampleFile]


def group_rows(files: list[ExampleFile]) -> list[int]:
    return [rows for file in files for rows in file.group_rows]


def write_dataset(
    frame: DataFrame, columns: Columns, settings: EstimatorSettings, tasks: int, seed: int, folder: Location
) -> Dataset:
    """Write the rows as Parquet, and list the files of the tasks that succeeded."""
    parts = [part for column in columns.all for part in column.flat()]
    rows = frame.select(*parts, _is_held(frame, settings.validation, seed).alias(HELD), sql.rand(seed).alias(ORDER))
    if settings.shuffle:
        rows = rows.repartition(tasks, ORDER).sortWithinPartitions(ORDER)
    frame.sparkSession.sparkContext.environment.update(shared_variables())
    listed = rows.drop(ORDER).mapInArrow(partial(_write, columns, folder), "task int, held boolean, file string")
    try:
        with reported():
            written = sorted(listed.collect(), key=lambda row: row["task"])
    except PermanentError as error:
        raise ParameterError(str(error)) from None
    training, validation = (
        [ExampleFile.model_validate_json(row["file"]) for row in written if row[HELD] == is_held]
        for is_held in (False, True)
    )
    if not training or (settings.validation and not validation):
        raise ParameterError(
            f"validation={settings.validation!r} leaves no rows to {'validate' if training else 'train'} on."
        )
    return Dataset(folder_uri=folder.uri, training=training, validation=validation)


def _is_held(frame: DataFrame, validation: float | str, seed: int) -> SparkColumn:
    if not isinstance(validation, str):
        return sql.rand(seed + 2**32) < validation  # Spark adds the partition's number to a seed
    Column.of(frame, validation, HELD)
    if not isinstance(frame.schema[validation].dataType, types.NumericType | types.BooleanType):
        raise ParameterError(f"The validation column {validation!r} must hold true and false, or 1 and 0.")
    return named(validation).cast("double") > 0


def _write(columns: Columns, folder: Location, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    task = TaskContext.get()
    assert task
    with carried():
        for rows in _gathered(batches):
            if rows[HELD].null_count:
                raise ParameterError("The validation column has a null. Fill or drop those rows first.")
            for column in (each for each in columns.all if not each.is_transformed):
                column.require_present(rows)
                column.require_size(rows)
            for is_held in (False, True):
                if len(part := rows.filter(pc.equal(rows[HELD], is_held)).drop_columns(HELD)):
                    file = write_examples(folder, part, "parquet").model_dump_json()
                    number = pa.array([task.partitionId()], pa.int32())
                    yield pa.record_batch({"task": number, HELD: [is_held], "file": [file]})


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        if (size := size + batch.nbytes) >= FILE_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
