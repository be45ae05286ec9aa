"""A DataFrame's columns as flat Arrow columns, and those as the arrays that a model takes.

A vector travels as its values, its indices and its size, so a sparse one is made dense only a batch at a time.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql

from daybreak.hashing import positions_in_row
from daybreak.record import Record
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import Mask, to_mask
from daybreak.rows.names import describe_columns
from daybreak.spark_ml.params import ParameterError

Sample = Mapping[str, Sequence[Any]]
"""A few rows' values, by the name of the column."""
Transformation = Callable[[dict[str, Any]], Mapping[str, Any]]
_TEXT = ("string", "binary")


def named(name: str) -> SparkColumn:
    return sql.col(f"`{name.replace('`', '``')}`")


class Column(Record):
    name: str
    key: str
    """Its name among the flat columns."""
    kind: Literal["scalar", "array", "vector"]
    item: str
    """The Spark type that its values travel in."""
    depth: int = 0
    shape: tuple[int, ...] = ()
    """Of one row, as the model takes it."""
    dtype: str = "float32"
    is_transformed: bool = False
    """Whether transformation_fn comes between it and the model. Only the results then have that shape and type."""

    @classmethod
    def of(cls, frame: DataFrame, name: str, key: str, is_transformed: bool = False) -> Self:
        if name not in frame.columns:
            raise ParameterError(f"The DataFrame has no column {name!r}; {describe_columns(name, frame.columns)}")
        kind, depth = frame.schema[name].dataType, 0
        if isinstance(kind, VectorUDT):
            return cls(name=name, key=key, kind="vector", item="double", is_transformed=is_transformed)
        while isinstance(kind, types.ArrayType):
            kind, depth = kind.elementType, depth + 1
        if not isinstance(kind, types.NumericType | types.BooleanType | types.StringType | types.BinaryType):
            found = frame.schema[name].dataType.simpleString()
            raise ParameterError(f"The column {name!r} is {found}. Give numbers, text, bytes, arrays or vectors.")
        item = {"boolean": "tinyint", "decimal": "double"}.get(kind.typeName(), kind.simpleString())
        form = "array" if depth else "scalar"
        return cls(name=name, key=key, kind=form, item=item, depth=depth, is_transformed=is_transformed)

    @property
    def is_text(self) -> bool:
        return self.item in _TEXT

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flat(self) -> Iterator[SparkColumn]:
        column = named(self.name)
        if self.kind == "vector":
            parts = sql.unwrap_udt(column)
            yield parts["values"].alias(self.key)
            yield sql.coalesce(parts["indices"], sql.array().cast("array<int>")).alias(f"{self.key}_indices")
            yield sql.coalesce(parts["size"], sql.size(parts["values"])).alias(f"{self.key}_size")
            return
        for _ in range(self.depth - 1):
            column = sql.flatten(column)
        yield column.cast(f"array<{self.item}>" if self.depth else self.item).alias(self.key)

    def sizes(self, rows: pa.Table) -> NDArray[np.int64]:
        if self.kind == "vector":
            return np.asarray(rows[f"{self.key}_size"], np.int64)
        return list_lengths(rows[self.key]) if self.depth else np.ones(len(rows), np.int64)

    def missing(self, rows: pa.Table) -> Mask:
        """Mark the rows that are null, or have a null among their items."""
        values = rows[self.key].combine_chunks()
        found = np.array(to_mask(values.is_null()))
        if self.depth and (items := pc.list_flatten(values)).null_count:
            found[np.repeat(np.arange(len(rows)), list_lengths(values))[to_mask(items.is_null())]] = True
        return found

    def require_size(self, rows: pa.Table) -> None:
        if len(wrong := np.flatnonzero((sizes := self.sizes(rows)) != self.size)):
            raise self._wrong_size(sizes[wrong[0]])

    def require_present(self, rows: pa.Table) -> None:
        if self.missing(rows).any():
            raise self._has_null()

    def require_type(self, dtype: str, is_text: bool, remedy: str = "Change the column or the model.") -> None:
        if is_text != (dtype == "string"):
            found = self.item if is_text == self.is_text else "text" if is_text else "numeric"
            raise ParameterError(f"{self._subject} holds {found} values, and the model takes {dtype} there. {remedy}")

    def array(self, rows: pa.Table) -> NDArray[Any]:
        """Give the stored column as the model takes it."""
        return self._items(rows).astype(self._numpy_type).reshape(len(rows), *self.shape)

    def values(self, rows: pa.Table) -> list[Any]:
        """Give each row's value in the type of the DataFrame: a scalar, a flat array of its own, or None.

        An array with a null in it becomes a list. NumPy would make that NaN, and all rows' integers floats.
        """
        is_missing = self.missing(rows)
        whole = rows.filter(~is_missing) if is_missing.any() else rows
        items = self._items(whole).copy()
        found = iter(items if self.kind == "scalar" else np.split(items, np.cumsum(self.sizes(whole))[:-1]))
        return [rows[self.key][at].as_py() if has_null else next(found) for at, has_null in enumerate(is_missing)]

    def stacked(self, values: Sequence[Any]) -> NDArray[Any]:
        """Give one value for each row as the model takes them."""
        if _holds_null(values):
            raise self._has_null()
        try:
            arrays = [np.asarray(value, self._numpy_type).ravel() for value in values]
        except (OverflowError, TypeError, ValueError) as error:
            raise ParameterError(f"{self._subject} cannot be made an array of {self.dtype}: {error!s:.200}") from None
        if wrong := [len(array) for array in arrays if len(array) != self.size]:
            raise self._wrong_size(wrong[0])
        return np.stack(arrays).reshape(len(values), *self.shape)

    def taking(self, shape: Sequence[int | None] | None, dtype: str, sample: Sample) -> Self:
        """Shape the column as a model wants it.

        The first row settles an axis that is open, or all where it wants none.
        """
        if _holds_null(first := sample[self.name][0]):
            raise self._has_null()
        self.require_type(dtype, holds_text(first), "Convert it in Spark, or in transformation_fn.")
        wanted = [-1] if shape is None else [axis or -1 for axis in shape]
        known = math.prod(axis for axis in wanted if axis > 0)
        if wanted.count(-1) > 1:
            raise ParameterError(
                f"The model leaves several axes open for the column {self.name!r}. Give their lengths."
            )
        settled = tuple(axis if axis > 0 else max(1, np.asarray(first).size // known) for axis in wanted)
        column = self.model_copy(update={"shape": settled, "dtype": dtype})
        column.stacked(sample[self.name])
        return column

    def _items(self, rows: pa.Table) -> NDArray[Any]:
        """Give the values of all rows, end to end."""
        if self.kind == "scalar":
            return np.asarray(rows[self.key])
        values = np.asarray(pc.list_flatten(rows[self.key]))
        if self.kind == "array":
            return values
        lengths, sizes, indices = list_lengths(rows[self.key]), self.sizes(rows), rows[f"{self.key}_indices"]
        places, dense = positions_in_row(lengths), np.zeros(sizes.sum())
        places[np.repeat(list_lengths(indices) == lengths, lengths)] = np.asarray(pc.list_flatten(indices))
        dense[np.repeat(np.cumsum(sizes) - sizes, lengths) + places] = values
        return dense

    @property
    def _numpy_type(self) -> str:
        return "object" if self.dtype == "string" else self.dtype  # NumPy's own strings lose zeros at their end

    @property
    def _subject(self) -> str:
        return f"After transformation_fn, {self.name!r}" if self.is_transformed else f"The column {self.name!r}"

    def _wrong_size(self, size: int) -> ParameterError:
        return ParameterError(
            f"{self._subject} has a row of {size:,} values, and the model takes {self.size:,} "
            f"there, in the shape {self.shape}. Change the column or the model."
        )

    def _has_null(self) -> ParameterError:
        return ParameterError(f"{self._subject} has a null. Fill or drop those rows first.")


def holds_text(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "OSU"


def _holds_null(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    return any(map(_holds_null, value)) if isinstance(value, list | tuple) else value is None


def transformed(columns: Sequence[Column], rows: pa.Table, function: Transformation) -> Sample:
    """Pass each row through transformation_fn, and gather the columns that it returns."""
    stored = {column.name: column.values(rows) for column in columns}
    changed = [function(dict(zip(stored, row, strict=True))) for row in zip(*stored.values(), strict=True)]
    try:
        return {name: [row[name] for row in changed] for name in stored}
    except (KeyError, IndexError, TypeError) as error:
        raise ParameterError(f"transformation_fn must return the row, with {list(stored)} in it: {error!r}.") from error
