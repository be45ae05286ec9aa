"""The columns that the user's SQL reads, found without starting Spark."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from daybreak.errors import PermanentError
from daybreak.rows.names import fold, resolve

Use = Literal["number", "order", "text", "list", "map", "other"]
"""What the SQL around a column does with it."""

_TEXT_FUNCTIONS = {"concat", "concatws", "dpipe", "like", "ilike", "length", "lower", "upper", "trim", "pad", "split"}
_TEXT_FUNCTIONS |= {"substring", "left", "right", "replace", "startswith", "endswith", "contains", "md5", "sha", "sha2"}
_LIST_FUNCTIONS = {"arraycontains", "arrayposition"}
_MAP_FUNCTIONS = {"bracket", "arraysize", "cardinality", "elementat", "tryelementat"}
"""With those whose names start with map. Each takes a list too."""


@dataclass(frozen=True)
class Reference:
    parts: tuple[str, ...]
    start: int
    end: int
    use: Use
    rival: str | None = None
    """The column that it is compared with by < or >."""

    @property
    def name(self) -> str:
        return ".".join(self.parts)


@dataclass(frozen=True)
class Expression:
    key: str
    """Where it stands in the config."""
    text: str

    @property
    def reads_other_rows(self) -> bool:
        """Whether it may have a window function."""
        return bool(re.search(r"(?i)\bover\b", self.text))

    def column(self, columns: Sequence[str]) -> str | None:
        """The column, where the expression is only a column's name."""
        return resolve(self.text, columns)

    def references(self, columns: Sequence[str]) -> tuple[Reference, ...]:
        if self.column(columns):
            return (Reference((self.text,), 0, len(self.text), use="other"),)
        return _references(self.text, self.key)

    def may_read(self, columns: Sequence[str]) -> list[str]:
        """List the columns whose names are in the text, as Spark may find more than sqlglot. A star reads all."""
        if re.search(r"(?i)[(,]\s*\*|\bidentifier\s*\(", re.sub(r"(?i)\bcount\s*\(\s*\*\s*\)", "", self.text)):
            return list(columns)
        text, found = fold(self.text), {fold(reference.name) for reference in self.references(columns)}
        return [name for name in columns if fold(name) in found or _has_word(text, fold(name))]

    def to_sql(self, columns: Sequence[str]) -> str:
        """The expression with its columns spelled exactly and quoted, so that `device.os` needs no backticks."""
        sql = self.text
        for reference in sorted(self.references(columns), key=lambda found: -found.start):
            if column := resolve(reference.name, columns):
                sql = sql[: reference.start] + quoted(column) + sql[reference.end :]
        return sql


def references_in(text: str) -> tuple[Reference, ...]:
    """List what SQL reads, before the columns are known. Text that is not SQL is a column's name."""
    try:
        return Expression("", text).references([text] if re.fullmatch(r"\w+", text) else [])
    except PermanentError:
        return Expression("", text).references([text])


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text))


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@cache
def canonical_sql(text: str) -> str:
    """Spell SQL so that two texts are equal where they differ only in spacing, comments or the case of words."""
    if re.fullmatch(r"\s*\w+\s*", text):
        return text.strip().casefold()
    import sqlglot

    try:
        tokens = sqlglot.tokenize(text, read="spark")
    except sqlglot.errors.SqlglotError:  # a column's name, such as user's age
        return text
    return " ".join(repr(each.text) if "STRING" in each.token_type.name else each.text.casefold() for each in tokens)


@cache
def _references(text: str, key: str) -> tuple[Reference, ...]:
    import sqlglot  # slow to import, and most configs have no SQL
    from sqlglot import exp

    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    try:
        tree = sqlglot.parse_one(text, dialect="spark")
    except sqlglot.errors.SqlglotError:
        tree = None
    if tree is None or isinstance(tree, exp.Alias):
        raise PermanentError(f"{key}: {text!r} is neither a column of the logs nor a Spark SQL expression. Correct it.")
    found = []
    for column in tree.find_all(exp.Column):
        parts = column.parts
        if "start" in parts[0].meta and "end" in parts[-1].meta:
            names = tuple(part.name for part in parts)
            found.append(Reference(names, parts[0].meta["start"], parts[-1].meta["end"] + 1, *_use(column)))
    return tuple(found)


def _use(column: Any) -> tuple[Use, str | None]:
    parent = column.parent
    if parent is None or any(node.key == "interval" for node in parent.walk()):
        return "other", None
    if parent.key in _LIST_FUNCTIONS and column.arg_key == "this":
        return "list", None
    function = (parent.name if parent.key == "anonymous" else parent.key).lower().replace("_", "")
    if (function in _MAP_FUNCTIONS or function.startswith("map")) and column is next(parent.iter_expressions()):
        return "map", None
    others = [side for side in parent.iter_expressions() if side is not column]
    is_order = parent.key in ("gt", "gte", "lt", "lte", "between", "greatest", "least")
    compares = is_order or parent.key in ("eq", "neq", "nullsafeeq", "in")
    if parent.key in ("add", "sub", "mul", "div", "mod", "neg") or (
        compares and any(side.is_number for side in others)
    ):
        return "number", None
    if is_order:
        rivals = (".".join(part.name for part in side.parts) for side in others if side.key == "column")
        return "order", next(rivals, None)
    is_text = parent.key in _TEXT_FUNCTIONS or parent.key.startswith("regexp")
    return "text" if is_text or (compares and any(side.is_string for side in others)) else "other", None
