"""Lists from text: separated items, or brackets as JSON, Python, NumPy and Spark write them."""

import ast
import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.ingest.limits import MAX_LIST_ITEMS
from daybreak.ingest.lists import from_lengths, list_lengths

_TEXT_LIST = pa.list_(pa.string())
_BARE_ITEMS = re.compile(r"""\[([^\[\]"']*)\]""")
_NUMPY_TEXTS = re.compile(r"\[(?:'[^'\\]*'\s*)+\]")


def split_text(text: pa.Array, separator: str | None) -> pa.Array:
    """Null where brackets open and do not make a list. Without a separator, other text is a list of one."""
    if separator is None:
        return _each_distinct(text, loose=True)
    lists = pc.split_pattern(text, separator, max_splits=MAX_LIST_ITEMS)
    lists = from_lengths(list_lengths(lists), pc.ascii_trim_whitespace(lists.flatten()), lists.is_null())
    opens = pc.starts_with(text, "[")
    return pc.coalesce(_each_distinct(pc.if_else(opens, text, None), loose=False), lists) if opens.true_count else lists


def _each_distinct(text: pa.Array, loose: bool) -> pa.Array:
    distinct = text.dictionary_encode()
    lists = [_bracketed(value, loose) for value in distinct.dictionary.to_pylist()]
    return pa.array(lists, _TEXT_LIST).take(distinct.indices)


def _bracketed(text: str, loose: bool) -> list[str | None] | None:
    if not text.startswith("["):
        return [text]
    if _NUMPY_TEXTS.fullmatch(text):  # as Python, its items would be joined into one
        return list(text.split("'")[1::2])
    items = _literal(text)
    if items is None and loose and "..." not in text and (bare := _BARE_ITEMS.fullmatch(text)):
        return [item.strip() for item in bare[1].split("," if "," in text else None)]
    if not isinstance(items, list) or any(isinstance(item, list | dict | tuple | type(...)) for item in items):
        return None
    return [item if item is None else str(item) for item in items]


def _literal(text: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(text) if text.count(",") <= MAX_LIST_ITEMS else None
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None
