"""Convert a column, from whatever type it has, to the type that it is needed in. What does not fit is flagged."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.rows.column_types import ColumnType, Storage
from daybreak.rows.ids import characters_in, uuid_text, without_zero_fractions
from daybreak.rows.limits import MAX_LIST_ITEMS
from daybreak.rows.lists import count_by_row, from_lengths, is_list, list_lengths
from daybreak.rows.literals import parse_lists, parse_maps
from daybreak.rows.metadata import Mask, to_mask
from daybreak.rows.numerals import parse_integers, parse_numbers
from daybreak.rows.times import INSTANT, parse_times
from daybreak.rows.vectors import split_vectors

TEXT_NULLS = ("NULL", "null", "\\N", "\\\\N", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "(null)")
OTHER_NULLS = (*TEXT_NULLS, "NA", "na", "None", "none", "Null", "NAN", "NaT", "nil", "-", "--", "?", ".", "–", "—")
"""Where text is expected these may be real values: NA is Namibia."""
TRUE, FALSE = ("true", "t", "yes", "y", "1,0", "1,00"), ("false", "f", "no", "n", "0,0", "0,00")
ARROW_TYPES: dict[Storage, pa.DataType] = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "timestamp": INSTANT,
    "list": pa.list_(pa.string()),
    "number_list": pa.list_(pa.float64()),
    "map": pa.map_(pa.string(), pa.string()),
    "number_map": pa.map_(pa.string(), pa.float64()),
    "vector": pa.list_(pa.float32()),
}
_EXPECTED: dict[Storage, str] = {
    "text": "one id, as text or an exact integer",
    "integer": "an integer; to allow others, set the column's type under source.types",
    "number": "a finite number",
    "boolean": "0, 1, true or false",
    "timestamp": "an ISO 8601 or epoch time; for another form, set source.timestamp_format",
    "list": f"a list of at most {MAX_LIST_ITEMS:,} ids",
    "number_list": f"a list of at most {MAX_LIST_ITEMS:,} numbers",
    "map": f"a map of at most {MAX_LIST_ITEMS:,} keys",
    "number_map": f"a map from at most {MAX_LIST_ITEMS:,} keys to numbers",
    "vector": f"a vector: a list of at most {MAX_LIST_ITEMS:,} finite numbers, with none left out",
}


def expected(kind: ColumnType) -> str:
    """Say what a value of this type looks like."""
    return f"a vector of {kind.length:,} finite numbers" if kind.length else _EXPECTED[kind.storage]


@dataclass(frozen=True)
class Spelling:
    """How a file writes its values."""

    zone: str = "UTC"
    time_format: str | None = None
    decimal: str = "."
    null_values: tuple[str, ...] | None = None


class ConvertedColumn(NamedTuple):
    values: pa.Array
    bad: Mask


def convert_column(column: pa.Array | pa.ChunkedArray, wanted: ColumnType, spelling: Spelling) -> ConvertedColumn:
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if values.null_count == len(values):
        return ConvertedColumn(pa.nulls(len(values), ARROW_TYPES[wanted.storage]), np.zeros(len(values), np.bool_))
    if wanted.storage in ("list", "number_list"):
        return _to_lists(values, wanted, spelling)
    if wanted.storage == "vector":
        return _to_vectors(values, wanted.length, spelling)
    if wanted.storage in ("map", "number_map"):
        return _to_maps(values, wanted, spelling)
    if pa.types.is_map(values.type):
        return ConvertedColumn(pa.nulls(len(values), ARROW_TYPES[wanted.storage]), to_mask(values.is_valid()))
    if is_list(values.type):
        lengths = list_lengths(values)
        only_items = values.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
        converted = convert_column(only_items, wanted, spelling)
        return ConvertedColumn(converted.values, converted.bad | (lengths > 1))
    values = _without_null_spellings(values, wanted.storage, spelling)
    result = _to_scalars(values, wanted.storage, spelling)
    if wanted.is_guess and wanted.storage == "integer":
        result = pc.if_else(pc.equal(result.cast(pa.string()), _to_text(values)), result, None)
    if result.null_count == values.null_count:
        return ConvertedColumn(result, np.zeros(len(values), np.bool_))
    return ConvertedColumn(result, to_mask(pc.and_(result.is_null(), values.is_valid())))


def _without_null_spellings(values: pa.Array, storage: Storage, spelling: Spelling) -> pa.Array:
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_finite(values), values, None)
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return values
    if pa.types.is_decimal(values.type) and storage in ("number", "boolean"):  # as text, the file's mark would apply
        return values.cast(pa.string()).cast(pa.float64())
    if storage == "timestamp" and pa.types.is_temporal(values.type):
        return values
    text = _decoded(values)
    usual = TEXT_NULLS if storage == "text" else OTHER_NULLS
    spellings = ("", *(usual if spelling.null_values is None else spelling.null_values))
    shortest = pc.min(pc.binary_length(text)).as_py() or 0
    starts = {each[:1] for each in spellings if len(each.encode()) >= shortest}
    if not starts or not characters_in(text, starts):
        return text
    is_null = pc.is_in(text, pa.array(spellings, pa.string()))
    return pc.if_else(is_null, None, text) if is_null.true_count else text


def _decoded(values: pa.Array) -> pa.Array:
    if values.type == pa.uuid():
        return uuid_text(values)
    if pa.types.is_decimal(values.type):
        return without_zero_fractions(values.cast(pa.string()))
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:  # bytes that are not UTF-8 are escaped, and so stay distinct
        return pa.array([item and item.decode(errors="backslashreplace") for item in values.to_pylist()], pa.string())


def _to_scalars(values: pa.Array, storage: Storage, spelling: Spelling) -> pa.Array:
    is_text = pa.types.is_string(values.type)
    if storage == "timestamp":
        return parse_times(
            _to_text(values) if pa.types.is_boolean(values.type) else values, spelling.zone, spelling.time_format
        )
    if storage == "text":
        return _to_text(values)
    if storage == "integer":
        return values if values.type == pa.int64() else parse_integers(_to_text(values))
    numbers = parse_numbers(values, spelling.decimal) if is_text else values.cast(pa.float64(), safe=False)
    if is_text and numbers.null_count > values.null_count:
        words = pc.index_in(
            pc.utf8_lower(values), pa.array(FALSE + TRUE if storage == "boolean" else ["false", "true"])
        )
        first_true = len(FALSE) if storage == "boolean" else 1
        numbers = pc.coalesce(numbers, pc.greater_equal(words, first_true).cast(pa.float64()))
    if storage == "number":
        return numbers
    return pc.if_else(pc.or_(pc.equal(numbers, 0), pc.equal(numbers, 1)), pc.equal(numbers, 1), None)


def _to_text(values: pa.Array) -> pa.Array:
    """Spell values as ids.

    A float of 7.0 is the id 7. One too large to be exact has already lost digits, and is refused.
    """
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    exact_below = 2.0**53 if values.type == pa.float64() else 2.0**24
    wide = values.cast(pa.float64())
    integers = wide.cast(pa.int64(), safe=False).cast(pa.string())
    text = pc.if_else(pc.equal(wide, pc.floor(wide)), integers, values.cast(pa.string()))
    return pc.if_else(pc.less(pc.abs(wide), exact_below), text, None)


def _to_lists(values: pa.Array, wanted: ColumnType, spelling: Spelling) -> ConvertedColumn:
    """Convert values to lists.

    Missing items stay, as nulls, so that ids and weights stay aligned. A map's keys are ids, its values weights.
    """
    bad, of_numbers = np.zeros(len(values), np.bool_), wanted.storage == "number_list"
    if pa.types.is_map(values.type):
        values = _halves(values)[of_numbers]
    elif not is_list(values.type):
        text, bad = convert_column(values, ColumnType(storage="text"), spelling)
        values = parse_lists(text, wanted.separator, of_numbers)
        bad = bad | to_mask(pc.and_(values.is_null(), text.is_valid()))
    elif wanted.separator and any(kind in str(values.type.value_type) for kind in ("string", "binary")):
        # TFRecord wraps every text in a list, as does JSON where other rows have arrays.
        texts = from_lengths(list_lengths(values), _decoded(values.flatten()).fill_null(""), values.is_null())
        return _to_lists(pc.binary_join(texts, wanted.separator), wanted, spelling)
    lengths = list_lengths(values)
    item_type = ColumnType(storage="text" if wanted.storage == "list" else "number")
    items = convert_column(values.flatten(), item_type, spelling)
    bad = bad | (count_by_row(lengths, items.bad) > 0) | (lengths > MAX_LIST_ITEMS)
    return ConvertedColumn(from_lengths(lengths, items.values, values.is_null()), bad)


def _to_vectors(values: pa.Array, length: int | None, spelling: Spelling) -> ConvertedColumn:
    """Convert values to vectors. One that is empty, or has only missing numbers, is missing."""
    if pa.types.is_map(values.type):
        return ConvertedColumn(pa.nulls(len(values), ARROW_TYPES["vector"]), to_mask(values.is_valid()))
    if not is_list(values.type) or any(kind in str(values.type.value_type) for kind in ("string", "binary")):
        if is_list(values.type):  # JSON's numbers keep their spelling, and TFRecord wraps a text in a list
            texts = from_lengths(list_lengths(values), _decoded(values.flatten()).fill_null("null"), values.is_null())
            values = pc.binary_join(texts, ";")
        distinct = _decoded(_without_null_spellings(values, "vector", spelling)).dictionary_encode()
        vectors, bad = _whole_vectors(split_vectors(distinct.dictionary), length)  # an item's comes again and again
        return ConvertedColumn(vectors.take(distinct.indices), to_mask(pa.array(bad).take(distinct.indices)))
    return _whole_vectors(values, length)


def _whole_vectors(lists: pa.Array, length: int | None) -> ConvertedColumn:
    lengths, items = list_lengths(lists), convert_column(lists.flatten(), ColumnType(storage="number"), Spelling())
    numbers = np.asarray(items.values.cast(pa.float32(), safe=False).fill_null(np.nan))
    is_whole = (count_by_row(lengths, ~np.isfinite(numbers)) == 0) & (lengths > 0) & (lengths <= MAX_LIST_ITEMS)
    is_whole &= lengths == (length or lengths)
    is_missing = count_by_row(lengths, np.isnan(numbers) & ~items.bad) == lengths
    kept = pa.array(numbers[np.repeat(is_whole, lengths)])
    return ConvertedColumn(from_lengths(lengths * is_whole, kept, pa.array(~is_whole)), ~is_whole & ~is_missing)


def _to_maps(values: pa.Array, wanted: ColumnType, spelling: Spelling) -> ConvertedColumn:
    bad = np.zeros(len(values), np.bool_)
    if not pa.types.is_map(values.type):
        text, bad = convert_column(values, ColumnType(storage="text"), spelling)
        values = parse_maps(text)
        bad = bad | to_mask(pc.and_(values.is_null(), text.is_valid()))
    keys, items = _halves(values)
    item_type = ColumnType(storage="list" if wanted.storage == "map" else "number_list")
    converted, misfits = _to_lists(items, item_type, spelling)
    maps = pa.MapArray.from_arrays(keys.offsets, _decoded(keys.values), converted.values, mask=values.is_null())
    return ConvertedColumn(maps, bad | misfits)


def _halves(maps: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Split maps into lists of their keys and lists of their values. Values that are nested become JSON text."""
    entries = maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))
    keys, items = entries.flatten().flatten()
    if pa.types.is_nested(items.type):
        items = pa.array(
            [None if each is None else json.dumps(each, default=str) for each in items.to_pylist()], pa.string()
        )
    lengths, missing = list_lengths(entries), maps.is_null()
    return from_lengths(lengths, keys, missing), from_lengths(lengths, items, missing)
