"""Lists and maps that are written as text: by JSON, Python, NumPy, Java, Scala, Postgres or Hive."""

import ast
import csv
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.rows.limits import MAX_LIST_ITEMS
from daybreak.rows.lists import from_lengths, list_lengths

HIVE_ITEMS, HIVE_KEYS = "\x02", "\x03"
_PARENTHESISED = r"^(?:(?:WrappedArray|ArraySeq|ArrayBuffer)\((.*)\)|\(('[^()]*',?|\d+,|\d+(?:, \d+)+)\))$"
"""A sequence of Scala or a tuple of Python, which an id such as (none) is not."""
IS_LITERAL = rf"^[\[{{]|[{HIVE_ITEMS}{HIVE_KEYS}]|{_PARENTHESISED}"
_BRACKETED = re.compile(r'\[((?!["\'])[^\[\]"]*)\]')
_BRACED = re.compile(r'\{((?:"(?:[^"\\]|\\.)*"|[^{}"])*)\}')
_NUMPY_TEXTS = re.compile(r"\[(?:'[^'\\]*'\s*)+\]")
_NUMPY_NUMBERS = re.compile(r"\[[-+\d.e\s]*\]")
_PRINTED_MAP = re.compile(r"\{[^{}=]+? -> [^{}]*\}|\{[^{}=,]+=-?\d+\.[-\dE]+(, [^{}=,]+=-?\d+\.[-\dE]+)*\}")
"""As Spark casts one to text, and as Java and Athena print one of fractions."""
_PRINTED_PAIRS = r"^\{[^{}=,\"]+=[^{},]*(, [^{}=,\"]+=[^{},]*)+\}$"
"""As they print any other. Postgres puts no space after a comma, so it takes two pairs to tell a map from an array."""
_STARTS_WITH_AN_ID = r"^(\[[^\[\]]*\]|\{[^{}]*\})."
"""Such as [new],sale: its brackets close before its end, so they belong to the first id."""

Items = list[str | None]


def parse_lists(text: pa.Array, separator: str | None, of_numbers: bool = False) -> pa.Array:
    """Parse each text as a list. A broken literal is null. Without a separator, plain text is a list of one.

    A map gives its keys, or with `of_numbers` its values. The longer lists show how to read one such as [new york].
    """
    if pc.ends_with(text, ")").true_count:
        text = pc.replace_substring_regex(text, _PARENTHESISED, r"[\1\2]")
    has_pairs = _has(text, "{", _PRINTED_PAIRS)
    has_commas = not separator and _has(text, "[", r"^\[[^\"']*,")

    def items(value: str) -> Items | None:
        if (pairs := _map(value, has_pairs)) is not None:
            return list(pairs.values() if of_numbers else pairs)
        return _list(value, "," if has_commas and not _NUMPY_NUMBERS.fullmatch(value) else separator)

    if separator is None:
        return _each_distinct(text, items, pa.list_(pa.string()))
    lists = pc.split_pattern(text, separator, max_splits=MAX_LIST_ITEMS)
    lists = from_lengths(list_lengths(lists), pc.ascii_trim_whitespace(lists.flatten()), lists.is_null())
    if not (is_literal := pc.match_substring_regex(text, IS_LITERAL)).true_count:
        return lists
    is_plain = pc.or_(pc.invert(is_literal), pc.match_substring_regex(text, _STARTS_WITH_AN_ID))
    literals = _each_distinct(pc.if_else(is_literal, text, None), items, lists.type)
    return pc.coalesce(literals, pc.if_else(is_plain, lists, None))


def parse_maps(text: pa.Array) -> pa.Array:
    """Parse each text as a map of texts; null where it is none."""
    parse = partial(_map, has_pairs=_has(text, "{", _PRINTED_PAIRS))
    return _each_distinct(text, parse, pa.map_(pa.string(), pa.string()))


def _has(text: pa.Array, bracket: str, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text.filter(pc.starts_with(text, bracket)), pattern).true_count)


def _each_distinct(text: pa.Array, parse: Callable[[str], object], kind: pa.DataType) -> pa.Array:
    distinct = text.dictionary_encode()
    return pa.array(list(map(parse, distinct.dictionary.to_pylist())), kind).take(distinct.indices)


def _list(text: str, separator: str | None) -> Items | None:
    if HIVE_ITEMS in text:
        return list(text.split(HIVE_ITEMS))
    if text.startswith("{"):
        return _braced(text, separator)
    if not text.startswith("["):
        return [text]
    if _NUMPY_TEXTS.fullmatch(text):  # as Python, its items would be joined into one
        return list(text.split("'")[1::2])
    items = _literal(text)
    if items is None and "..." not in text and not text.startswith("[(") and (bare := _BRACKETED.fullmatch(text)):
        stated = separator and separator.strip()  # any run of spaces separates where nothing else does
        between = stated if stated and stated in text else "," if "," in text else stated
        return [None if item == "None" else item for item in map(str.strip, bare[1].rstrip(",").split(between or None))]
    if not isinstance(items, list) or any(isinstance(item, list | dict | tuple | type(...)) for item in items):
        return None
    return [item if item is None else str(item) for item in items]


def _braced(text: str, separator: str | None) -> Items | None:
    """Read an array of Postgres, or a set of Python."""
    if not (inside := _BRACED.fullmatch(text)):
        return None
    between = separator if separator and len(separator) == 1 and "," not in text and separator != " " else ","
    quote = "'" if text.startswith("{'") else '"'
    try:
        rows = csv.reader([inside[1]], delimiter=between, quotechar=quote, escapechar="\\", skipinitialspace=True)
        return list(next(rows))
    except csv.Error:
        return None


def _map(text: str, has_pairs: bool) -> dict[str, str | None] | None:
    if HIVE_KEYS in text:
        return {key: value for key, _, value in (pair.partition(HIVE_KEYS) for pair in text.split(HIVE_ITEMS))}
    if not text.startswith("{"):
        return None
    if _PRINTED_MAP.fullmatch(text) or (has_pairs and re.fullmatch(r'\{[^{}="]+=[^{}]*\}', text)):
        between = " -> " if " -> " in text else "="
        return {key: value for key, _, value in (pair.partition(between) for pair in text[1:-1].split(", "))}
    if not isinstance(pairs := _literal(text) if ":" in text or text == "{}" else None, dict):
        return None
    return {
        str(key): value if isinstance(value, str | None) else json.dumps(value, default=str)
        for key, value in pairs.items()
    }


def _literal(text: str) -> Any:
    """Parse JSON, or else Python. A list without quotes is left alone, as Python would read the id 12_34 as 1234."""
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        if text.startswith("[") and "'" not in text and '"' not in text:
            return None
        try:
            return ast.literal_eval(text) if text.count(",") <= MAX_LIST_ITEMS else None
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None
