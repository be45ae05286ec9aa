"""Make a model's inputs from what a caller has, by the joins and `derive` that its version keeps."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.errors import PermanentError
from daybreak.ingest.side_tables import IndexedTable
from daybreak.record import Record
from daybreak.rows.column_types import ColumnType, Storage
from daybreak.rows.ids import without_zero_fractions
from daybreak.rows.lists import from_lengths, is_list, list_lengths
from daybreak.rows.metadata import Mask
from daybreak.rows.values import ARROW_TYPES, Spelling, convert_column, expected
from daybreak.serving.request import Given, Request, for_each_row
from daybreak.serving.sql import Evaluated, SqlEngine
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_manifest
from daybreak.storage.tables import read_table

PREPROCESSING = "preprocessing"
"""The folder, within a version's."""
RECIPE_FILE = "recipe.json"


class KeptTable(Record):
    """The key of a side table, and those of its columns that the model's inputs are made from."""

    join: int
    """Its place under `source.joins`."""
    keys: tuple[str, ...]
    columns: tuple[str, ...]
    files: tuple[str, ...]
    """Parquet, beside the recipe."""


class Step(Record):
    """A step of `derive`."""

    name: str
    reads: tuple[str, ...]
    sql: str
    """DuckDB's, in which c0 is the first column that it reads."""
    replaces: bool
    """The logs or a side table have a column of its name."""


class Recipe(Manifest):
    """How a version's inputs are made from the columns of the logs."""

    types: dict[str, ColumnType] = {}  # noqa: RUF012 - pydantic copies it
    """Of the logged and joined columns that are read, as Spark had them."""
    timezone: str = "UTC"
    timestamp_format: str | None = None
    null_values: tuple[str, ...] | None = None
    tables: tuple[KeptTable, ...] = ()
    steps: tuple[Step, ...] = ()
    left_to_caller: dict[str, str] = {}  # noqa: RUF012
    """The joined or derived inputs that cannot be made without Spark, each with the reason. No step reads one."""
    proved_rows: int = 0
    """The rows of the holdout on which all others were found to have Spark's values."""

    def step_of(self, name: str, before: int | None = None) -> int | None:
        """Find the step that has made a column by the time of step `before`, or in the end."""
        return next((at for at, step in enumerate(self.steps[:before]) if step.name == name), None)

    def table_of(self, name: str) -> KeptTable | None:
        return next((table for table in self.tables if name in table.columns), None)

    def lineage(self, name: str, before: int | None = None) -> Iterator[tuple[str, Step | KeptTable | None]]:
        """List a column and all that it is made from, each with what makes it. A logged one has nothing."""
        if (at := self.step_of(name, before)) is not None:
            yield name, self.steps[at]
            yield from (each for read in self.steps[at].reads for each in self.lineage(read, at))
        else:
            yield name, (table := self.table_of(name))
            yield from (each for key in (table.keys if table else ()) for each in self.lineage(key, 0))

    def required(self, inputs: Collection[str]) -> list[str]:
        """List the columns from which these inputs are made. One that is the caller's stands for itself."""
        return list(dict.fromkeys(name for each in inputs for name, maker in self.lineage(each) if maker is None))


def read_recipe(model: Location) -> Recipe | None:
    """Read the recipe in a version's folder. A model that takes only logged columns has none."""
    return read_manifest(model / PREPROCESSING / RECIPE_FILE, Recipe)


class NotGivenError(PermanentError):
    """The caller has sent neither a column nor what it is made from."""


class Preprocessor:
    """A recipe, with its side tables in memory. It may be used from several threads."""

    def __init__(
        self,
        inputs: dict[str, ColumnType],
        recipe: Recipe | None = None,
        folder: Location | None = None,
        whole_ids: Collection[str] = (),
        optional: Mapping[str, ColumnType] = {},
    ) -> None:
        """In the inputs of `whole_ids`, as in keys, a caller's 7.0 is the id 7, as it was in the logs.

        The `optional` columns are passed on where a caller sends them.
        """
        self.inputs, self.recipe, self.optional = inputs, recipe or Recipe(), optional
        keys = [key for table in self.recipe.tables for key in table.keys]
        self.whole_ids = {name for name in (*whole_ids, *keys) if self.recipe.step_of(name) is None}
        self._replaced = [step.name for step in self.recipe.steps if step.replaces and step.name in inputs]
        self.spelling = Spelling(self.recipe.timezone, self.recipe.timestamp_format, null_values=())
        self.tables = {table.join: _indexed(table, folder) for table in self.recipe.tables if folder}
        self.step_types: dict[str, pa.DataType] = {}
        if self.recipe.steps:
            self.engine = SqlEngine(self.recipe.timezone)
        types = {name: ARROW_TYPES[kind.storage] for name, kind in self.recipe.types.items()}
        for step in self.recipe.steps:
            nothing = [pa.nulls(0, self.step_types.get(name) or types[name]) for name in step.reads]
            self.step_types[step.name] = self.engine.evaluate(step.sql, nothing, 0).values.type

    def make_inputs(self, request: Request, raw: bool | None = None) -> pa.Table:
        """Make the clean rows that the model takes. `Model.score` explains `raw`."""
        columns = RequestColumns(self, request, self._is_raw(request) if raw is None else raw)
        made = {name: columns.input(name) for name in self.inputs}
        made |= {name: sent.values for name, kind in self.optional.items() if (sent := columns._given(name, kind))}
        return pa.table({name: for_each_row(values, request.count) for name, values in made.items()})

    def _is_raw(self, request: Request) -> bool:
        """Tell whether a request has the logged values of the inputs that `derive` replaces under their own names.

        Rows that have every input are clean, as callers who join and derive for themselves send them.
        """
        if not self._replaced or not all(map(request.has, self.inputs)):
            return True
        if request.has_context:
            raise PermanentError(
                f"{self._replaced[0]!r} is derived under its own name, and the request could mean either value. If it "
                "is as logged, pass raw=True, or else raw=False; to a server, the signature_name 'raw' or 'derived'."
            )
        return False


def _indexed(table: KeptTable, folder: Location) -> IndexedTable:
    return IndexedTable(pa.concat_tables(read_table(folder / file) for file in table.files), table.keys, folder)


class RequestColumns:
    """The columns of one request: each is the caller's, or else is made when it is first needed.

    What depends only on the context has a single value, and so is made once for all the rows. A mask named `needed`
    flags the rows that have use for a column, where not all do: SQL may fail on the others.
    """

    def __init__(self, preprocessor: Preprocessor, request: Request, raw: bool) -> None:
        self._preprocessor, self._recipe, self._raw = preprocessor, preprocessor.recipe, raw
        self._places: dict[int, pa.Array] = {}
        self._derived: dict[int, Evaluated] = {}
        self._request, self._sent = request, dict[tuple[str, Storage], Given | None]()

    def input(self, name: str) -> pa.Array:
        """Give one of the model's inputs, in the type that the model takes."""
        recipe, kind, at = self._recipe, self._preprocessor.inputs[name], self._recipe.step_of(name)
        given = self._given(name, kind) if at is None or self._means_derived(name) else None
        try:
            return self._given_or(given, partial(self._fitted, name, at), None)
        except NotGivenError as error:
            if at is not None or recipe.table_of(name):
                raise NotGivenError(f"The model takes {name!r}. Add it, or what it is made from: {error}") from None
            why = recipe.left_to_caller.get(name)
            hint = f" Daybreak cannot make it for you, because {why}." if why else ""
            raise NotGivenError(
                f"The rows have no {name!r}, which the model takes. Add it; None is a missing value.{hint}"
            ) from None

    def _given(self, name: str, kind: ColumnType) -> Given | None:
        if (key := (name, kind.storage)) not in self._sent:  # an id is often a key too
            given = self._request.given(name, kind, self._preprocessor.spelling)
            if given and name in self._preprocessor.whole_ids:
                given = given._replace(values=_whole(given.values))
            self._sent[key] = given
        return self._sent[key]

    def _read(self, name: str, before: int, needed: Mask | None = None) -> pa.Array:
        """Give a column as the step `before` sees it, in the type that it had in Spark."""
        preprocessor, at = self._preprocessor, self._recipe.step_of(name, before)
        given = None
        if at is None and not self._means_derived(name):
            given = self._given(name, self._recipe.types[name])
        elif at is not None and self._means_derived(name):
            given = self._given(name, preprocessor.inputs[name])
            given = given and given._replace(values=_cast(name, given.values, preprocessor.step_types[name]))
        return self._given_or(given, partial(self._made, name, at), needed)

    def _means_derived(self, name: str) -> bool:
        """Tell whether what the caller sends under this name is the result of a step."""
        at = self._recipe.step_of(name)
        is_input = name in self._preprocessor.inputs
        return at is not None and is_input and not (self._raw and self._recipe.steps[at].replaces)

    def _given_or(self, given: Given | None, make: Callable[[Mask | None], pa.Array], needed: Mask | None) -> pa.Array:
        """Take the caller's values, and make those that it has left out."""
        if given is None:
            return make(needed)
        if given.omitted is None:
            return given.values
        try:
            made = for_each_row(make(given.omitted if needed is None else given.omitted & needed), len(given.values))
        except NotGivenError:
            return given.values
        places = np.arange(len(made)) + len(made) * given.omitted
        return pa.concat_arrays([given.values, made.cast(given.values.type)]).take(places)

    def _made(self, name: str, step: int | None, needed: Mask | None) -> pa.Array:
        if step is not None:
            return self._derive(step, needed)
        if not (table := self._recipe.table_of(name)):
            how = " as it is logged, with raw=True" if self._means_derived(name) else ""
            raise NotGivenError(f"{name!r}{how}.")
        indexed = self._preprocessor.tables[table.join]
        if table.join not in self._places:
            keys = _aligned([_whole(self._read(key, 0)) for key in table.keys])
            self._places[table.join] = indexed.find(keys)
        return indexed.columns[name].take(self._places[table.join])

    def _derive(self, at: int, needed: Mask | None) -> pa.Array:
        step = self._recipe.steps[at]
        read = _aligned([self._read(name, at, needed) for name in step.reads])
        if at not in self._derived:
            self._derived[at] = self._preprocessor.engine.evaluate(step.sql, read, len(read[0]) if read else 1)
        values, failed = self._derived[at]
        if (row := _first(failed, needed)) is not None:
            shown = {name: column[row].as_py() for name, column in zip(step.reads, read, strict=True)}
            raise PermanentError(f"Row {row}: source.derive.{step.name} fails on {shown!r:.200}. Correct the row.")
        return values

    def _fitted(self, name: str, step: int | None, needed: Mask | None) -> pa.Array:
        """Make an input, and convert it to the type in which the model takes it, as conversion does."""
        kind, values = self._preprocessor.inputs[name], self._made(name, step, needed)
        if step is None and values.type == ARROW_TYPES[kind.storage] and not kind.length:
            return values
        clean, bad = convert_column(values, kind, Spelling(null_values=self._recipe.null_values))
        if (row := _first(bad, needed)) is not None:
            shown = f"{values[row].as_py()!r:.80}"
            raise PermanentError(f"Row {row} makes {shown} of {name!r}, not {expected(kind)}. Correct the row.")
        return clean


def _first(faulty: Mask, needed: Mask | None) -> int | None:
    """Find the first fault in a value that some row needs. A single value is that of all rows."""
    found = faulty if needed is None else faulty & (needed if len(faulty) > 1 else needed.any())
    return int(found.argmax()) if found.any() else None


def _whole(ids: pa.Array) -> pa.Array:
    """Spell 7.0 as 7, in lists too."""
    if is_list(ids.type):
        return from_lengths(list_lengths(ids), _whole(ids.flatten()), ids.is_null())
    text = bytes(ids.buffers()[2] or b"") if ids.type == pa.string() else b""
    return without_zero_fractions(ids) if b"." in text or b"0E-" in text else ids


def _aligned(columns: list[pa.Array]) -> list[pa.Array]:
    count = next((len(values) for values in columns if len(values) != 1), 1)
    return [for_each_row(values, count) for values in columns]


def _cast(name: str, values: pa.Array, wanted: pa.DataType) -> pa.Array:
    try:
        return pc.cast(values, wanted)
    except pa.ArrowException:
        raise PermanentError(f"{name!r} is derived as {wanted}, which the values that were sent are not.") from None
