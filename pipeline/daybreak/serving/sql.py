"""Run the steps of `derive` without Spark: sqlglot translates them, and DuckDB evaluates them.

Nothing here is trusted to give Spark's values. `serving.proof` finds out for each version whether it does.
"""

import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from daybreak.errors import PermanentError
from daybreak.rows.expressions import Expression
from daybreak.rows.metadata import Mask, to_mask

if TYPE_CHECKING:
    from sqlglot import exp

_DIALECT = "databricks"
"""sqlglot's name for Spark in ANSI mode."""
_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}
_FUNCTIONS = {
    "log1p": "CASE WHEN $a > -1 THEN ln(1 + $a) END",
    "pmod": "CASE WHEN $a % $b < 0 THEN ($a % $b + $b) % $b ELSE $a % $b END",
    "timestamp_seconds": "to_timestamp($a)",
    "timestamp_millis": "to_timestamp($a / 1000)",
    "unix_seconds": "CAST(floor(epoch($a)) AS BIGINT)",
    "weekday": "(isodow($a) - 1)",
}
"""Those that sqlglot leaves as they are, and that DuckDB lacks or means otherwise."""
_DIGITS = "trim(regexp_replace(CAST($a AS TEXT), 'e.*|[-.]', '', 'g'), '0')"
_AS_JAVA_WRITES = f"""CASE WHEN typeof($a) = 'DOUBLE' AND isfinite($a) AND $a <> 0
        AND (abs($a) < 1e-3 OR abs($a) >= 1e7)
    THEN if($a < 0, '-', '') || left({_DIGITS}, 1) || '.' || coalesce(nullif(substring({_DIGITS}, 2), ''), '0')
        || 'E' || CAST(floor(log10(abs($a))) AS INT)
    ELSE CAST($a AS TEXT) END"""
"""Spark writes 12345678.0 as 1.2345678E7."""
_ROUNDED_AS_WRITTEN = (
    "coalesce(CAST(round(TRY_CAST(CAST($a AS TEXT) AS DECIMAL(38, 18)), $b) AS DOUBLE), round(CAST($a AS DOUBLE), $b))"
)
"""Spark rounds the digits 1.005 up. The float itself is a little less."""


class SqlError(PermanentError):
    """A step cannot be run without Spark."""


class Evaluated(NamedTuple):
    values: pa.Array
    failed: Mask
    """The rows on which the SQL fails. Spark rejects those."""


class SqlEngine:
    """Evaluates translated steps, from any thread. It can reach neither files nor the network."""

    def __init__(self, zone: str) -> None:
        import duckdb  # most configs have no SQL

        self._error = duckdb.Error
        self._connection = duckdb.connect(config=dict(_SEALED))
        self._connection.execute("SET GLOBAL TimeZone = ?", [zone])

    def evaluate(self, sql: str, columns: Sequence[pa.Array], count: int) -> Evaluated:
        """Evaluate a step on `count` rows. It knows its columns by their places."""
        rows = pa.table({f"c{at}": values for at, values in enumerate(columns)} or {"none": pa.nulls(count, pa.int8())})
        try:
            with self._connection.cursor() as cursor:
                tried = cursor.from_arrow(rows).project(f"TRY(struct_pack(v := {sql}))").to_arrow_table()[0]
        except self._error as error:
            raise SqlError(f"DuckDB cannot run it: {str(error).splitlines()[0]:.200}") from None
        tried = tried.combine_chunks()
        return Evaluated(tried.flatten()[0], to_mask(tried.is_null()))


def translate(expression: Expression, columns: pa.Schema) -> str:
    """Write a step in DuckDB's SQL. `columns` are those that it reads."""
    import sqlglot
    from sqlglot import exp
    from sqlglot.optimizer.annotate_types import annotate_types

    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    if expression.reads_other_rows:
        raise SqlError("it reads other rows")
    try:
        tree = exp.paren(sqlglot.parse_one(expression.to_sql(columns.names), dialect=_DIALECT))
        for column in tree.find_all(exp.Column):
            if column.table or column.name not in columns.names:
                raise SqlError(f"{column.sql(_DIALECT)} is not a column")
            column.type = exp.DataType.build(_sql_type(columns.field(column.name).type))
            column.set("this", exp.to_identifier(f"c{columns.names.index(column.name)}"))
        for part in (*(cast.this for cast in reversed(list(tree.find_all(exp.Cast)))), tree):  # it stops at a cast
            annotate_types(part, dialect=_DIALECT, overwrite_types=False)
        for node in reversed(list(tree.walk())):  # the innermost first
            if (mended := _as_in_spark(node)) is not node:
                mended.type = node.type
                node.replace(mended)
        return tree.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE)
    except Exception as error:  # rare SQL fails in sqlglot with any class, and must not stop a model from training
        cause = str(error).partition("\n")[0]
        raise SqlError(f"it has no translation: {cause:.200}") from None


def _sql_type(kind: pa.DataType) -> str:
    names = {
        "text": pa.types.is_string,
        "bigint": pa.types.is_integer,
        "double": pa.types.is_floating,
        "decimal": pa.types.is_decimal,
        "timestamptz": pa.types.is_timestamp,
        "date": pa.types.is_date,
    }
    if pa.types.is_list(kind):
        return f"array<{_sql_type(kind.value_type)}>"
    if pa.types.is_map(kind):
        return f"map<{_sql_type(kind.key_type)}, {_sql_type(kind.item_type)}>"
    return next((name for name, matches in names.items() if matches(kind)), "unknown")


def _as_in_spark(node: Any) -> Any:
    """Mend a node whose plain translation would differ from Spark."""
    from sqlglot import exp

    if isinstance(node, exp.Anonymous) and (template := _FUNCTIONS.get(node.name.lower())):
        return _filled(template, *node.expressions)
    if isinstance(node, exp.Ln | exp.Log):
        return _filled("CASE WHEN $a > 0 THEN $b END", node.expression or node.this, node)
    if isinstance(node, exp.Floor | exp.Ceil) and _is(node.this, "FLOAT") and not node.args.get("decimals"):
        return _filled("CAST($a AS BIGINT)", node)
    if isinstance(node, exp.Round) and _is(node.this, "FLOAT") and (places := node.args.get("decimals")):
        return _filled(_ROUNDED_AS_WRITTEN, node.this, places)
    if isinstance(node, exp.ArrayContains):
        return _filled("CASE WHEN $b OR list_count($a) = len($a) THEN $b END", node.this, node)  # a null item may be it
    if isinstance(node, exp.RegexpReplace) and (replacement := node.args["replacement"]).is_string:
        replacement.set("this", re.sub(r"(?<!\\)\$(\d)", r"\\\1", replacement.name))
    if isinstance(node, exp.TimestampDiff):  # by the clock, where summer time begins or ends between the two
        for end in (node.this, node.expression):
            end.replace(_filled("CAST(CAST($a AS TIMESTAMPTZ) AS TIMESTAMP)", end))
    if isinstance(node, exp.Concat | exp.ConcatWs | exp.DPipe) or (isinstance(node, exp.Cast) and _is(node.to, "TEXT")):
        for part in [part for part in node.iter_expressions() if _is(part, "FLOAT")]:
            part.replace(_filled(_AS_JAVA_WRITES, part))
    if isinstance(node, exp.Cast) and node.to.is_type("decimal") and _is(node.this, "FLOAT"):
        node.set("this", _filled("CAST($a AS TEXT)", node.this))
    if isinstance(node, exp.StrToUnix) and _is(node.this, "TEMPORAL"):
        return _filled(_FUNCTIONS["unix_seconds"], node.this)
    if isinstance(node, exp.Hour | exp.Minute | exp.Second) and _is(node.this, "TEXT"):
        node.set("this", _filled("CAST($a AS TIMESTAMPTZ)", node.this))
    if isinstance(node, exp.Cast) and _is(node.to, "INTEGER"):
        node.set("this", _whole(node.this))
    comparisons = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
    if isinstance(node, (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, *comparisons)):
        for text, other in ((node.left, node.right), (node.right, node.left)):
            if _is(text, "TEXT") and _is(other, "NUMERIC"):
                is_whole = _is(other, "INTEGER") and not isinstance(node, exp.Div)
                text.replace(exp.cast(_whole(text), "bigint") if is_whole else exp.cast(text, "double"))
    if isinstance(node, exp.Div | exp.Mod | exp.IntDiv) and not node.right.is_number:
        by_zero = "CASE WHEN $a = 0 THEN CAST('division by ' || $a AS TINYINT) ELSE $a END"  # TRY takes no error()
        node.set("expression", _filled(by_zero, node.right))
    return node


def _whole(value: Any) -> Any:
    """Prepare a value for a cast to an integer. DuckDB rounds, where Spark cuts a number off and refuses such text."""
    if _is(value, "TEMPORAL"):
        return _filled(_FUNCTIONS["unix_seconds"], value)
    if _is(value, "TEXT"):
        return _filled("regexp_replace($a, '[._a-zA-Z]', '?')", value)
    return _filled("trunc($a)", value) if _is(value, "REAL") else value


def _is(node: Any, family: str) -> bool:
    from sqlglot import exp

    return bool(node.is_type(*getattr(exp.DataType, f"{family}_TYPES")))


def _filled(template: str, *arguments: Any) -> "exp.Expr":
    """Put nodes in place of a template's $a and $b."""
    import sqlglot
    from sqlglot import exp

    named = {name: exp.paren(each) for name, each in zip("ab", arguments, strict=False)}
    return sqlglot.parse_one(template, dialect="duckdb").transform(
        lambda node: named.get(node.name, node).copy() if isinstance(node, exp.Placeholder) else node
    )
