"""A DataFrame's columns as flat Arrow columns, and those as the arrays that a model takes.

A vector travels as its values, its indices and its size, so a sparse one is made dense only a batch at a time.
"""

import math
from collections.abc import Iterator, Sequence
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

    @classmethod
    def of(cls, frame: DataFrame, name: str, key: str) -> Self:
        if name not in frame.columns:
            raise ParameterError(f"The DataFrame has no column {name!r}; {describe_columns(name, frame.columns)}")
        kind, depth = frame.schema[name].dataType, 0
        if isinstance(kind, VectorUDT):
            return cls(name=name, key=key, kind="vector", item="double")
        while isinstance(kind, types.ArrayType):
            kind, depth = kind.elementType, depth + 1
        if not isinstance(kind, (types.NumericType, types.BooleanType, *[types.StringType] * (not depth))):
            found = frame.schema[name].dataType.simpleString()
            raise ParameterError(f"The column {name!r} is {found}. Give numbers, arrays of them, vectors or a string.")
        item = {"boolean": "tinyint", "decimal": "double"}.get(kind.typeName(), kind.simpleString())
        return cls(name=name, key=key, kind="array" if depth else "scalar", item=item, depth=depth)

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
            raise ParameterError(
                f"The column {self.name!r} has a row of {sizes[wrong[0]]:,} values, and the model takes {self.size:,} "
                f"there, in the shape {self.shape}. Change the column or the model."
            )

    def require_present(self, rows: pa.Table) -> None:
        if self.missing(rows).any():
            raise ParameterError(f"The column {self.name!r} has a null. Fill or drop those rows first.")

    def stored(self, rows: pa.Table) -> NDArray[Any]:
        """Give the column as [rows, size], in the type of the DataFrame."""
        if self.kind == "scalar":
            return np.asarray(rows[self.key])[:, None]
        values = np.asarray(pc.list_flatten(rows[self.key]))
        if self.kind == "array":
            return values.reshape(len(rows), self.size)
        lengths, indices = list_lengths(rows[self.key]), rows[f"{self.key}_indices"]
        places, matrix = positions_in_row(lengths), np.zeros((len(rows), self.size))
        places[np.repeat(list_lengths(indices) == lengths, lengths)] = np.asarray(pc.list_flatten(indices))
        matrix[np.repeat(np.arange(len(rows)), lengths), places] = values
        return matrix

    def shaped(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.astype(object if self.dtype == "string" else self.dtype).reshape(len(values), *self.shape)

    def array(self, rows: pa.Table) -> NDArray[Any]:
        return self.shaped(self.stored(rows))

    def taking(self, shape: Sequence[int | None] | None, dtype: str, rows: pa.Table) -> Self:
        """Shape the column as a model wants it.

        The first row settles an axis that is open, or all where it wants none.
        """
        if (self.item == "string") != (dtype == "string"):
            raise ParameterError(
                f"The column {self.name!r} holds {self.item} values, and the model takes {dtype} there."
            )
        wanted, size = [-1] if shape is None else [axis or -1 for axis in shape], int(self.sizes(rows)[0])
        known = math.prod(axis for axis in wanted if axis > 0)
        if wanted.count(-1) > 1:
            raise ParameterError(
                f"The model leaves several axes open for the column {self.name!r}. Give their lengths."
            )
        settled = tuple(axis if axis > 0 else max(1, size // known) for axis in wanted)
        column = self.model_copy(update={"shape": settled, "dtype": dtype})
        column.require_size(rows)
        return column
