"""A caller's rows, in any of the forms that they come in, as typed columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daybreak.errors import PermanentError
from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import Mask
from daybreak.rows.names import resolve
from daybreak.rows.values import Spelling, convert_column, expected


class Given(NamedTuple):
    """What the caller has sent for a column."""

    values: pa.Array
    """One for each row, or a single one for all."""
    omitted: Mask | None = None
    """The rows whose dicts lack the key, where some do."""


class Request:
    """Rows, and the context that they share. A row's own value wins over the context's."""

    def __init__(self, rows: Any, context: Mapping[str, Any] | None = None) -> None:
        self._rows, self._context = rows, {} if context is None else context
        self._is_records = isinstance(rows, Sequence)
        if not isinstance(self._context, Mapping):
            raise PermanentError("Give the context as a dict, with one value for each name.")
        if self._is_records and not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
            raise PermanentError("Give rows as a list of dicts, a dict of columns, a DataFrame or an Arrow table.")
        names = set().union(*rows) if self._is_records else getattr(rows, "column_names", rows)
        self._names = list(map(str, names))
        self._count: int | None = None if isinstance(rows, Mapping) else len(rows)

    @property
    def count(self) -> int:
        """The number of rows. Of a dict of columns, those that have been read decide it."""
        return len(self._column(self._names[0])) if self._count is None else self._count

    @property
    def has_context(self) -> bool:
        return bool(self._context)

    def has(self, name: str) -> bool:
        return bool(resolve(name, self._names) or resolve(name, map(str, self._context)))

    def given(self, name: str, kind: ColumnType, spelling: Spelling) -> Given | None:
        """Convert what the caller has sent under this name, if anything."""
        own, shared = resolve(name, self._names), resolve(name, map(str, self._context))
        if own is None:
            return Given(_typed(name, [self._context[shared]], kind, spelling, "The context")) if shared else None
        if not self._is_records:
            return Given(_typed(name, self._column(own), kind, spelling))
        default = self._context[shared] if shared else None
        values = [row.get(own, default) for row in self._rows]
        typed = _typed(name, values, kind, spelling)
        omitted = np.array([own not in row for row in self._rows]) if typed.null_count and not shared else None
        return Given(typed, omitted if omitted is not None and omitted.any() else None)

    def _column(self, name: str) -> Any:
        values = self._rows[name]
        if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
            raise PermanentError(
                f"{name!r} is one value, not a column. To score one row, put its dict in a list; "
                "a value that all rows share goes in the context."
            )
        if self._count not in (None, len(values)):
            raise PermanentError(
                f"The columns differ in length: {name!r} has {len(values)} values, and others {self._count}. "
                "Give each a value for every row."
            )
        self._count = len(values)
        return values


def for_each_row(values: pa.Array, count: int) -> pa.Array:
    """Repeat a value that all rows share."""
    return values if len(values) == count else values.take(np.zeros(count, np.int32))


def _typed(name: str, values: Any, kind: ColumnType, spelling: Spelling, place: str | None = None) -> pa.Array:
    try:
        values = _as_arrow(values, kind)
        clean, bad = convert_column(values, kind, spelling)
    except (pa.ArrowException, UnicodeError, TypeError, RecursionError):
        raise PermanentError(f"{name!r} has a value of another kind; give {expected(kind)}.") from None
    if bad.any():
        row = int(bad.argmax())
        raise PermanentError(
            f"{place or f'Row {row}'} has {values[row].as_py()!r:.80} for {name!r}; give {expected(kind)}."
        )
    return clean


def _as_arrow(values: Any, kind: ColumnType) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if kind.storage.endswith("map") and any(isinstance(value, Mapping) for value in values):
        text = ColumnType(storage="text")
        values = [None if each is None else {k: _as_text(v, text) for k, v in dict(each).items()} for each in values]
        return pa.array(values, pa.map_(pa.string(), pa.string()))
    if isinstance(values, np.ndarray) and values.ndim == 2:
        values = list(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or ids beyond 2^63
        return pa.array([_as_text(value, kind) for value in values])


def _as_text(value: Any, kind: ColumnType) -> str | list[Any] | None:
    if kind.storage.endswith(("list", "vector")):
        items = value if isinstance(value, list | tuple | np.ndarray) else [value]
        return [_as_text(item, ColumnType(storage="text")) for item in items]
    if isinstance(value, Mapping):
        raise TypeError
    return None if value is None or (isinstance(value, float) and np.isnan(value)) else str(value)
