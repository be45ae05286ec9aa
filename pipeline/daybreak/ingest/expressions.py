"""The columns that the user's SQL reads, found without starting Spark."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from daybreak.errors import PermanentError
from daybreak.ingest.names import resolve


@dataclass(frozen=True)
class Reference:
    parts: tuple[str, ...]
    start: int
    end: int
    as_number: bool
    """It is used in arithmetic, or compared with a number."""

    @property
    def name(self) -> str:
        return ".".join(self.parts)


@dataclass(frozen=True)
class Expression:
    key: str
    """Where it stands in the config."""
    text: str

    def column(self, columns: Sequence[str]) -> str | None:
        """The column, where the expression is only a column's name."""
        return resolve(self.text, columns)

    def references(self, columns: Sequence[str]) -> tuple[Reference, ...]:
        if self.column(columns):
            return (Reference((self.text,), 0, len(self.text), as_number=False),)
        return _references(self.text, self.key)

    def to_sql(self, columns: Sequence[str]) -> str:
        """The expression with its columns spelled exactly and quoted, so that `device.os` needs no backticks."""
        sql = self.text
        for reference in sorted(self.references(columns), key=lambda found: -found.start):
            if column := resolve(reference.name, columns):
                sql = sql[: reference.start] + quoted(column) + sql[reference.end :]
        return sql


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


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
    arithmetic = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg)
    found = []
    for column in tree.find_all(exp.Column):
        parent, parts = column.parent, column.parts
        if parent is not None and not parent.find(exp.Interval):
            compared = isinstance(parent, exp.Predicate) and any(side.is_number for side in parent.iter_expressions())
            as_number = compared or isinstance(parent, arithmetic)
        else:
            as_number = False
        if "start" in parts[0].meta and "end" in parts[-1].meta:
            names = tuple(part.name for part in parts)
            found.append(Reference(names, parts[0].meta["start"], parts[-1].meta["end"] + 1, as_number))
    return tuple(found)
