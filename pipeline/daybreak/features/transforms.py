"""Clean values become what the model takes. `daybreak.export.encoder` does the same in TensorFlow."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.errors import PermanentError
from daybreak.features.schema import FIRST_ROW, MISSING_ROW, Input, Schema
from daybreak.features.vocabulary import Lookup, entries_and_places, open_lookups
from daybreak.hashing import hash_text
from daybreak.rows.lists import count_by_row, from_lengths, list_lengths
from daybreak.rows.metadata import to_mask
from daybreak.rows.vectors import as_matrix, commonest_length, count_lengths, from_matrix, of_length
from daybreak.storage.location import Location

LARGEST = float(np.finfo(np.float32).max)
MAX_DEVIATIONS = 10.0
"""Standardised values are clipped here, so that one outlier cannot wreck a step."""
OUTLIER = 100.0
"""A vector that is so many times as large as the median one does not count towards the means and deviations."""

Floats = NDArray[np.float32]


def as_floats(values: pa.Array | pa.ChunkedArray) -> Floats:
    """Turn a column into floats, with NaN where missing.

    Numbers too small for the processor's fast path are zero, as they are to TensorFlow.
    """
    floats: Floats = np.clip(np.asarray(values.fill_null(np.nan)), -LARGEST, LARGEST).astype(np.float32)
    floats[np.abs(floats) < np.finfo(np.float32).tiny] = 0
    return floats


def fit_numeric(each: Input, sample: Floats) -> Input:
    """Fit a number's transform to a sample that has no missing values."""
    values = np.sort(sample).astype(np.float64) if len(sample) else np.zeros(1)
    each = each.model_copy(update={"is_provisional": bool(values[0] == values[-1])})
    if each.buckets:
        edges = np.unique(np.quantile(values, np.arange(1, each.buckets) / each.buckets, method="higher"))
        return each.model_copy(update={"edges": tuple(edges.tolist()), "rows": FIRST_ROW + len(edges) + 1})
    return each.model_copy(update={"mean": float(values.mean()), "scale": float(values.std()) or 1.0})


def fit_vector(each: Input, sample: pa.Array) -> Input:
    """Fit the mean and the deviation of each of a vector's numbers, to a sample that has no missing vectors."""
    if not each.length and not len(sample):
        raise PermanentError(
            f"No training row has a vector in {each.name!r}, so its length is not known. Check the column and any "
            f"join; or state it, as {{name: {each.name}, length: 64}} under features.vectors."
        )
    length = each.length or commonest_length(count_lengths(sample))
    values = as_matrix(of_length(sample, length).drop_null(), length).astype(np.float64)
    sizes = np.abs(values).max(1)
    values = values[sizes <= OUTLIER * np.median(sizes[sizes > 0])] if sizes.any() else np.zeros((1, length))
    varies, scales = np.ptp(values, axis=0) > 0, values.std(0)
    scales = np.where(varies, scales, scales[varies].mean() if varies.any() else 1.0)
    fitted = {"means": tuple(values.mean(0).tolist()), "scales": tuple(scales.tolist())}
    return each.model_copy(update=fitted | {"length": length, "is_provisional": not varies.any()})


def encode_columns(schema: Schema, folder: Location, clean: pa.Table) -> dict[str, pa.Array]:
    """Encode clean rows as a model's inputs.

    `clean` has the schema's columns in their types; `folder` has its vocabularies.
    """
    encoded, lookups = dict[str, pa.Array](), open_lookups(schema, folder)
    for each in schema.inputs:
        if each.kind == "multi_hot":
            encoded |= _bag(each, lookups, clean)
        elif each.kind == "vector":
            encoded[each.name] = from_matrix(_scaled(each, as_matrix(clean[each.name], each.length)))
        elif each.kind == "numeric" and each.transform != "buckets":
            encoded[each.name] = pa.array(_scaled(each, as_floats(clean[each.name])))
        else:
            encoded[each.name] = pa.array(table_rows(each, clean[each.name], lookups))
    return encoded


def _scaled(each: Input, values: Floats) -> Floats:
    if each.transform == "standardise":
        deviations = (values.astype(np.float64) - (each.means or each.mean)) / (each.scales or each.scale)
        return np.clip(deviations, -MAX_DEVIATIONS, MAX_DEVIATIONS).astype(np.float32)
    return np.copysign(np.log1p(np.abs(values)), values) if each.transform == "log" else values


def table_rows(each: Input, values: pa.Array | pa.ChunkedArray, lookups: Mapping[str, Lookup]) -> NDArray[np.int32]:
    """Find each value's row in the input's embedding table: by its bucket, its hash, or the vocabulary."""
    if each.transform == "buckets":
        numbers = as_floats(values)
        buckets = np.searchsorted(np.array(each.edges, np.float32), numbers, side="right")
        return np.where(np.isnan(numbers), MISSING_ROW, FIRST_ROW + buckets).astype(np.int32)
    entries, places = entries_and_places(values)
    if each.hash_buckets:
        rows = FIRST_ROW + ((hash_text(entries) >> np.uint64(1)) % np.uint64(each.hash_buckets)).astype(np.int32)
    else:
        rows = lookups[str(each.vocabulary)](entries)
    return np.append(rows, MISSING_ROW).astype(np.int32)[places]


def _bag(each: Input, lookups: Mapping[str, Lookup], clean: pa.Table) -> dict[str, pa.Array]:
    """Encode a list column. An item that is missing, or whose weight is, is left out."""
    lengths, items = list_lengths(clean[each.name]), pc.list_flatten(clean[each.name])
    weights = item_weights(clean[each.weights], lengths) if each.weights else np.ones(len(items), np.float32)
    kept = to_mask(items.is_valid()) & ~np.isnan(weights)
    lengths = count_by_row(lengths, kept)
    ids = {each.name: from_lengths(lengths, pa.array(table_rows(each, items.filter(kept), lookups)))}
    return ids | ({each.weights_column: from_lengths(lengths, pa.array(weights[kept]))} if each.weights else {})


def item_weights(lists: pa.Array | pa.ChunkedArray, lengths: NDArray[np.int64]) -> Floats:
    """Give a weight to each item of lists of the given lengths.

    They are missing in a row that has another number of them.
    """
    own_lengths = list_lengths(lists)
    fits = own_lengths == lengths
    weights = np.full(lengths.sum(), np.nan, np.float32)
    weights[np.repeat(fits, lengths)] = as_floats(pc.list_flatten(lists))[np.repeat(fits, own_lengths)]
    return weights
