"""The type of a text column that only the user's SQL reads. As text, `a > b` would compare alphabetically."""

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.ingest.formats.layout import Storage
from daybreak.ingest.values import OTHER_NULLS

_EXACT_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_BEYOND_FLOAT = r"^-?\d{16,}$"
_DECIMAL = r"^[+-]?((0|[1-9]\d{0,14})([.,]\d+)*|\.\d+)([eE][+-]?\d+)?$"


def infer_storage(sample: pa.Array, used_as_number: bool = False) -> Storage:
    """Digits with leading zeros, or too many for an integer, are ids and stay text."""
    values = sample.filter(pc.invert(pc.is_in(sample, pa.array(["", *OTHER_NULLS])))).drop_null()

    def all_match(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(values, pattern)).as_py())

    if used_as_number:
        if not pc.any(pc.match_substring_regex(values, _BEYOND_FLOAT)).as_py():
            return "number"
        return "integer" if all_match(r"^-?\d+$") else "number"
    if all_match(_EXACT_INTEGER):
        return "integer"
    if all_match(_DECIMAL):
        return "number"
    return "boolean" if all_match("(?i)^(true|false)$") else "text"
