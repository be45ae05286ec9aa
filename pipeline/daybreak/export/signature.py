"""`signature.json`: how to call a SavedModel. It needs no TensorFlow to read."""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.export import TablesPlace
from daybreak.features.schema import MISSING_ROW, Schema
from daybreak.features.transforms import as_floats, item_weights
from daybreak.hashing import positions_in_row
from daybreak.record import Record
from daybreak.rows.lists import list_lengths
from daybreak.rows.vectors import as_matrix
from daybreak.storage.manifests import Manifest
from daybreak.tasks.task import SCORE, Task

SIGNATURE_FILE = "signature.json"
SERVING, WITH_HISTORY, COORDINATES = "serving_default", "with_history", "coordinates"
"""The SavedModel's signatures."""

Request = dict[str, np.ndarray]


class Tensor(Record):
    input: str
    """The column's name, unless TensorFlow would refuse it."""
    column: str
    dtype: Literal["float32", "string", "int64"]
    """With tables beside the model, int64 is a value's row in its table."""
    shape: tuple[int | None, ...]
    missing: str
    origin: str
    """`logs`, `joined`, `derived` or `history`."""
    weighs: str | None = None
    """The list column, for whose items these are the weights."""
    made_from: tuple[str, ...] = ()
    """The logged columns from which Daybreak's consumer makes it. With none, every caller must send it."""
    why_not_made: str | None = None
    """Why the consumer cannot make an input that is joined or derived."""


class Vectors(Record):
    """An input that takes the vector of each of a column's rows, from a table beside the model."""

    input: str
    column: str
    dtype: Literal["float32"] = "float32"
    shape: tuple[int | None, ...]
    table: str
    layer: int


class Signature(Manifest):
    signature: str = SERVING
    output: str = SCORE
    tasks: list[str] = []  # noqa: RUF012 - pydantic copies it
    """The further outputs of a model with `tasks`: each one's prediction, the main one first."""
    score: str | None = None
    """The arithmetic that makes `score` of them. With none, it is the main task's prediction."""
    tables: TablesPlace = "inside"
    takes_plain_ids: bool = False
    """Its vocabularies also have each id as clean rows spell it. One of format 1 knows them only as it read them."""
    inputs: list[Tensor]
    with_history: list[Tensor] = []  # noqa: RUF012
    """Where it carries a history: the inputs of the signatures other than the default, which take values for keys."""
    vectors: list[Vectors] = []  # noqa: RUF012
    sample_request: dict[str, Any] = {}  # noqa: RUF012
    sample_scores: list[float] = []  # noqa: RUF012
    coordinates: list[str] = []  # noqa: RUF012
    """The terms of the logit. They are the columns of `logits`, which the signature `coordinates` returns."""


def task_outputs(tasks: Sequence[Task]) -> list[str]:
    """Name the outputs that follow `score`. A config's `label` adds none."""
    return [task.name for task in tasks if task.name != SCORE]


def describe_inputs(
    schema: Schema, origins: Mapping[str, str], takes_rows: bool = False, takes_keys: bool = False
) -> list[Tensor]:
    """Describe the tensors for a schema's columns.

    With `takes_rows`, the caller looks up what has a table. With `takes_keys`, the model looks up what it carries.
    """
    columns = schema.request_columns if takes_keys else schema.columns
    origins = {**origins, **{each.name: "history" for each in schema.inputs if each.history}}
    weighed = {bag.weights: bag.name for bag in schema.bags}
    looked_up = {each.name for each in schema.embedded if takes_rows}
    names, tensors = input_names(list(columns)), []
    for column, kind in columns.items():
        is_list, is_text = kind.storage.endswith("list"), kind.storage in ("text", "list")
        missing = str(MISSING_ROW) if column in looked_up else '""' if is_text else "NaN"
        tensors.append(
            Tensor(
                input=names[column],
                column=column,
                dtype="int64" if column in looked_up else "string" if is_text else "float32",
                shape=(None, None) if is_list else (None, kind.length) if kind.length else (None,),
                missing=f"pad shorter lists with {missing}" if is_list else missing,
                origin=origins.get(column, "logs"),
                weighs=weighed.get(column),
            )
        )
    return tensors


def describe_vectors(tensors: list[Tensor], layers: Sequence[tuple[Schema, int]]) -> list[Vectors]:
    """Describe the vectors that these layers of embeddings take, each given by its schema and width."""
    of_column = {tensor.column: tensor for tensor in tensors}
    return [
        Vectors(
            input=f"{of_column[each.name].input}__vectors{layer or ''}",
            column=each.name,
            shape=(*of_column[each.name].shape, width),
            table=each.table or each.name,
            layer=layer,
        )
        for layer, (schema, width) in enumerate(layers)
        for each in schema.embedded
    ]


def request_for(tensors: list[Tensor], clean: pa.Table) -> Request:
    """Turn clean rows, in the schema's types, into a request."""
    return {tensor.input: _values(tensor, clean) for tensor in tensors}


def _values(tensor: Tensor, clean: pa.Table) -> np.ndarray:
    column = clean[tensor.column]
    missing, kind = ("", object) if tensor.dtype == "string" else (MISSING_ROW, np.int64)
    if len(tensor.shape) == 1:
        return as_floats(column) if tensor.dtype == "float32" else np.asarray(_filled(column, missing))
    if length := tensor.shape[1]:
        return as_matrix(column, length)
    lengths = list_lengths(clean[tensor.weighs or tensor.column])
    shape = (len(lengths), lengths.max(initial=0))
    places = (np.repeat(np.arange(len(lengths)), lengths), positions_in_row(lengths))
    padded = np.full(shape, np.nan, np.float32) if tensor.weighs else np.full(shape, missing, kind)
    padded[places] = (
        item_weights(column, lengths) if tensor.weighs else np.asarray(pc.list_flatten(column).fill_null(missing))
    )
    return padded


def _filled(column: pa.ChunkedArray, missing: str | int) -> pa.ChunkedArray:
    return column.fill_null(missing) if column.null_count else column


def input_names(columns: list[str]) -> dict[str, str]:
    """Give each column a name for the signature.

    TensorFlow refuses some names, and two that differ only in case or punctuation. Acceptable ones come first.
    """
    names, taken = {}, set()
    for column in sorted(columns, key=lambda name: not _is_acceptable(name)):
        name = column if _is_acceptable(column) else re.sub(r"[^A-Za-z0-9]", "_", column)
        name = name if name[0] != "_" else f"input{name}"
        while not _is_acceptable(name) or (key := re.sub(r"[.-]", "_", name).lower()) in taken:
            name += "_"
        taken.add(key)
        names[column] = name
    return names


def _is_acceptable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name)) and not keyword.iskeyword(name) and name != "self"
