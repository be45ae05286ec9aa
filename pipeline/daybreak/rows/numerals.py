"""Numbers from text, with either decimal mark."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.errors import PermanentError
from daybreak.rows.ids import characters_in

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
INTEGER = r"^[+-]?\d+$"
_OTHER = {".": ",", ",": "."}
_SPACERS = "[ \u00a0\u202f'\u2019]"


def cast_or_null(text: pa.Array, kind: pa.DataType, pattern: str) -> pa.Array:
    """Cast the values that match the pattern and convert. The others are null."""
    matching = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    try:
        return matching.cast(kind)
    except pa.ArrowInvalid:
        distinct = matching.dictionary_encode()
        return _cast_by_halves(distinct.dictionary, kind).take(distinct.indices)


def parse_numbers(text: pa.Array, decimal: str) -> pa.Array:
    """Parse numbers, whose thousands may be grouped. Text that is not a finite number gives null."""
    try:
        numbers = text.cast(pa.float64()) if decimal == "." else None
    except pa.ArrowInvalid:
        numbers = None
    if numbers is None:
        numbers = cast_or_null(_with_plain_point(text, decimal), pa.float64(), NUMBER)
    return pc.if_else(pc.is_finite(numbers), numbers, None)


def parse_integers(text: pa.Array) -> pa.Array:
    whole = pc.replace_substring_regex(text, r"^\+|\.0*$", "")
    return cast_or_null(whole, pa.int64(), INTEGER)


def find_decimal_mark(columns: Iterable[tuple[str, pa.Array]], origin: str, doubt_points: bool) -> str | None:
    """The mark that most values prove, or None if they show none. `1,234` alone proves nothing, and is an error.

    `1.234` alone is read as it stands, unless `doubt_points`: files with semicolons come from comma countries.
    """
    columns = list(columns)
    if not doubt_points and not any(characters_in(text, ",") and _count(text, ",") for _, text in columns):
        return None
    votes = {
        mark: sum(_count(text, _proof(mark)) - _count(text, _either(mark)) for _, text in columns) for mark in ".,"
    }
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    for name, text in columns:
        unclear = text.filter(pc.match_substring_regex(text, _either(".," if doubt_points else ",")))
        if len(unclear):
            raise PermanentError(
                f"{origin}: {name} has {unclear[0].as_py()!r}, in which the mark may separate decimals or thousands. "
                'Set source.decimal to "." or ",".'
            )
    return None


def _proof(mark: str) -> str:
    """Make the pattern of numbers that have this decimal mark, and use a mark."""
    other = _OTHER[mark]
    grouped = rf"[1-9]\d{{0,2}}(([{other}]|{_SPACERS})\d{{3}})+"
    return rf"^[+-]?((\d*|{grouped})[{mark}]\d+([eE][+-]?\d+)?|[1-9]\d{{0,2}}([{other}]\d{{3}}){{2,}})$"


def _either(marks: str) -> str:
    """Make the pattern of values that are numbers whichever the mark means."""
    return rf"^[+-]?[1-9]\d{{0,2}}[{marks}]\d{{3}}$"


def _count(text: pa.Array, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0)


def _with_plain_point(text: pa.Array, decimal: str) -> pa.Array:
    spacer = f"([{_OTHER[decimal]}]|{_SPACERS})"
    grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({spacer}\d{{3}})+([{decimal}]\d*)?$")
    text = pc.replace_substring(pc.if_else(grouped, pc.replace_substring_regex(text, spacer, ""), text), "\u2212", "-")
    if decimal == ".":
        return text
    return pc.replace_substring(pc.if_else(pc.match_substring(text, "."), None, text), ",", ".")


def _cast_by_halves(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast what can be cast.

    Arrow's cast fails as a whole on one value such as 29 February 2026, so the culprits are found by halving.
    """
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, kind)
        half = len(values) // 2
        return pa.concat_arrays([_cast_by_halves(values[:half], kind), _cast_by_halves(values[half:], kind)])
