"""Read groups of TFRecord examples by their byte ranges."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from daybreak.errors import PermanentError
from daybreak.features.schema import Schema
from daybreak.loading.readers import RowGroup, fetched_ahead
from daybreak.rows.lists import from_lengths
from daybreak.rows.metadata import LABEL, WEIGHT
from daybreak.storage.tfrecords import FramingError, unframe


def feature_description(
    schema: Schema, float_labels: Sequence[str] = ()
) -> dict[str, tf.io.FixedLenFeature | tf.io.RaggedFeature]:
    """Describe the examples as `tf.io.parse_example` needs."""
    number, whole = tf.io.FixedLenFeature([], tf.float32), tf.io.FixedLenFeature([], tf.int64)
    described = {LABEL: whole, WEIGHT: number} | dict.fromkeys(float_labels, number)
    described |= {each.name: number for each in schema.dense} | {each.name: whole for each in schema.single}
    described |= {each.name: tf.io.RaggedFeature(tf.float32) for each in schema.vectors}
    described |= {each.name: tf.io.RaggedFeature(tf.int64) for each in schema.bags}
    return described | {each.weights_column: tf.io.RaggedFeature(tf.float32) for each in schema.bags if each.weights}


def read_tfrecords(groups: Sequence[RowGroup], schema: Schema, float_labels: Sequence[str] = ()) -> Iterator[pa.Table]:
    described = feature_description(schema, float_labels)
    for records in fetched_ahead(_records, groups):
        parsed = tf.io.parse_example(records, described)
        yield pa.table({name: _column(values) for name, values in parsed.items()})


def _records(group: RowGroup) -> list[bytes]:
    start, end = group.file.group_offsets[group.index : group.index + 2]
    try:
        records = list(unframe(io.BytesIO(group.fetch().read_range(start, end)), end - start))
        if len(records) != group.file.group_rows[group.index]:
            raise FramingError("it is cut short")
    except (FileNotFoundError, FramingError) as error:
        raise PermanentError(
            f"{group.source} is missing or damaged ({error}). Delete the run's folder in the "
            "workdir, and it is made again."
        ) from error
    return records


def _column(values: tf.Tensor | tf.RaggedTensor) -> pa.Array:
    if isinstance(values, tf.RaggedTensor):
        return from_lengths(np.diff(values.row_splits.numpy()), pa.array(values.values.numpy()))
    return pa.array(values.numpy())
