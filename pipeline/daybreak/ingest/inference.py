"""The type of a text column that only the user's SQL reads. As text, `a > b` would compare alphabetically."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.ingest.column_types import ColumnType
from daybreak.ingest.expressions import Use
from daybreak.ingest.values import OTHER_NULLS

_EXACT_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_BEYOND_FLOAT = r"^-?\d{16,}$"
_DECIMAL = r"^[+-]?((0|[1-9]\d{0,14})([.,]\d+)*|\.\d+)([eE][+-]?\d+)?$"
_NUMERAL = r"^[+-]?[\d.,]*\d([eE][+-]?\d+)?$"


def infer_type(sample: pa.Array, uses: Collection[Use]) -> ColumnType:
    """Its use decides where it can, as that is the same every day. Digits with leading zeros are ids and stay text."""
    values = _present(sample)
    if "text" in uses and "number" not in uses and "order" not in uses:
        return ColumnType(storage="text")
    if "text" not in uses and ("number" in uses or ("order" in uses and is_mostly_numbers(sample))):
        return ColumnType(storage="integer" if _share(values, _BEYOND_FLOAT) > 0.1 else "number")
    if _share(values, _EXACT_INTEGER) == 1:
        return ColumnType(storage="integer", is_guess=True)
    if _share(values, _DECIMAL) == 1:
        return ColumnType(storage="number")
    return ColumnType(storage="boolean" if _share(values, "(?i)^(true|false)$") == 1 else "text")


def is_mostly_numbers(sample: pa.Array) -> bool:
    return _share(_present(sample), _NUMERAL) > 0.5


def _present(sample: pa.Array) -> pa.Array:
    return sample.filter(pc.invert(pc.is_in(sample, pa.array(["", *OTHER_NULLS])))).drop_null()


def _share(values: pa.Array, pattern: str) -> float:
    return int(pc.match_substring_regex(values, pattern).true_count) / max(len(values), 1)
