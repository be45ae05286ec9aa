"""Write a version's recipe: keep its side tables, translate its `derive`, and prove both against Spark's values.

The proof gives logged rows of the holdout to the code that callers use. An input that comes out otherwise than in the
clean rows, on any of them, is left to the caller.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.export.signature import SIGNATURE_FILE, Signature
from daybreak.ingest.file_sample import sample_logs, tasks_of
from daybreak.ingest.files import pattern_for
from daybreak.ingest.manifest import CleanDay
from daybreak.ingest.parsing import Parser, ParseTask
from daybreak.ingest.plan import ConversionPlan, Join, plan_conversion
from daybreak.ingest.shaping import shaping_of
from daybreak.ingest.side_tables import MOST_TABLE_BYTES, read_side_table, side_schema
from daybreak.ingest.tables.find import find_data
from daybreak.rows.clean import column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.inputs import column_types, resolve_features
from daybreak.rows.lists import is_list, list_lengths
from daybreak.rows.meaning import Meaning
from daybreak.rows.metadata import COPY_BITS, LINE, REASON, data_columns, origins_of, to_mask, with_column
from daybreak.rows.names import resolve
from daybreak.rows.values import ARROW_TYPES
from daybreak.serving.preprocessing import (
    PREPROCESSING,
    RECIPE_FILE,
    KeptTable,
    Preprocessor,
    Recipe,
    RequestColumns,
    Step,
)
from daybreak.serving.request import Request, for_each_row
from daybreak.serving.sql import SqlEngine, SqlError, translate
from daybreak.spark import Cluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange
from daybreak.storage.artifacts import Checksums, checksums, copy_files, delete_files, sha256, unique_name
from daybreak.storage.location import AccessError, DamagedError, Location
from daybreak.storage.manifests import read_manifest
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate

MOST_FILES = 8
"""Of the holdout's clean files, evenly spread, so that the proof does not read a large day again."""


@dataclass(frozen=True)
class ProvedRecipe:
    recipe: Recipe | None
    tables: Location
    """Where its side tables lie until there is a model."""

    def add_to(self, model: Location) -> Checksums:
        """Put it in a trained model's folder, and say in the signature what it makes. Returns the files written."""
        if (recipe := self.recipe) is None:
            return {}
        copy_files(self.tables, model / PREPROCESSING, [file for table in recipe.tables for file in table.files])
        (model / PREPROCESSING / RECIPE_FILE).write(recipe.to_bytes())
        written = {f"{PREPROCESSING}/{name}": digest for name, digest in checksums(model / PREPROCESSING).items()}
        if signature := read_manifest(location := model / "saved_model" / SIGNATURE_FILE, Signature):
            location.write(_described(signature, recipe).to_bytes())
            written[location.relative_to(model)] = str(sha256(location))
        return written


@contextmanager
def proved_recipe(
    cluster: Cluster, work: Location, logs: LogsConfig, today: CleanDay, holdout: Sequence[RowRange], run: Location
) -> Iterator[ProvedRecipe]:
    """Make the recipe of a model that is about to be trained. Whatever stands in its way only leaves it less."""
    features, folder = resolve_features(logs, today.conversion.columns), run / f"{PREPROCESSING}/{unique_name()}"
    inputs, recipe = column_types(features), None
    try:
        if made := [name for name in inputs if resolve(name, [*today.conversion.joined, *logs.source.derive])]:
            try:
                recipe = _proved(cluster, work, replace(logs, features=features), today, holdout, folder)
            except (AccessError, DamagedError):
                raise
            except PermanentError as error:
                recipe = Recipe(left_to_caller=dict.fromkeys(made, f"the proof failed: {str(error).rstrip('.')}"))
        yield ProvedRecipe(recipe, folder)
    finally:
        if recipe:
            delete_files(entry.location for entry in folder.walk())
            folder.prune()


def describe_limits(recipe: Recipe, inputs: Collection[str]) -> list[str]:
    """Say what the consumer's callers must know of a recipe."""
    notes = [f"Callers must send {name} ready-made, because {why}." for name, why in recipe.left_to_caller.items()]
    return notes + [
        f"{step.name} is derived under the name of a logged column. Rows that have every input are taken to have "
        "the derived value, unless they are marked as raw. A name of its own would end the doubt."
        for step in recipe.steps
        if step.replaces and step.name in inputs and not recipe.table_of(step.name)
    ]


def _described(signature: Signature, recipe: Recipe) -> Signature:
    tensors = [
        tensor.model_copy(update={"made_from": tuple(recipe.required([tensor.column]))})
        if recipe.step_of(tensor.column) is not None or recipe.table_of(tensor.column)
        else tensor.model_copy(update={"why_not_made": recipe.left_to_caller.get(tensor.column)})
        for tensor in signature.inputs
    ]
    return signature.model_copy(update={"inputs": tensors})


def _proved(
    cluster: Cluster, work: Location, logs: LogsConfig, today: CleanDay, holdout: Sequence[RowRange], folder: Location
) -> Recipe:
    inputs, pattern = column_types(logs.features), pattern_for(logs.source.path, today.day)
    if not (files := find_data(pattern, logs.folder)):
        raise PermanentError(f"no file matches {pattern} any more")
    plan = plan_conversion(logs, sample_logs(files, logs), today.day, shaping_of(logs), logs.features)
    cluster = cluster.sized_for(
        file_bytes=sum(join.file_sample.plain_bytes for join in plan.joins),
        values=today.manifest.rows.kept * len(today.conversion.columns),
    )
    recipe = _with_tables(cluster, plan, _drafted(logs, plan, inputs), inputs, folder)
    # An exploded item is the caller's to send. A table that has changed since convert cannot give Spark's values.
    digests = tuple(sha256(file.location) for join in plan.joins for file in join.file_sample.files)
    joined = [name for name in today.conversion.joined if not resolve(name, plan.shaping.derive)]
    from_clean = [*plan.shaping.explode, *(joined if digests != today.conversion.side_tables else ())]
    prove = partial(_prove, work, plan.parser, inputs, recipe, folder, from_clean)
    proofs = cluster.map(prove, _trials(cluster, plan, today, holdout))
    if not (rows := sum(proof.rows for proof in proofs)):
        raise PermanentError("the logs have none of the holdout's rows any more")
    wrong = {name: why for proof in reversed(proofs) for name, why in proof.wrong.items()}
    return without(recipe, wrong, inputs).model_copy(update={"proved_rows": rows})


def _drafted(logs: LogsConfig, plan: ConversionPlan, inputs: Collection[str]) -> Recipe:
    """Draft a recipe that has every step which DuckDB accepts."""
    types = plan.parser.types | {name: j.parser.types[theirs] for j in plan.joins for name, theirs in j.added.items()}
    lists = {name: types[resolve(each.column, types) or each.column] for name, each in plan.shaping.explode.items()}
    types |= {name: ColumnType(storage="text" if kind.storage == "list" else "number") for name, kind in lists.items()}
    columns = {name: ARROW_TYPES[kind.storage] for name, kind in types.items()}
    needed, steps, broken = Meaning.of(logs, {}).derivations(inputs), [], dict[str, str]()
    engine = SqlEngine(logs.timezone) if needed else None
    for key in needed:
        expression = plan.shaping.derive[key]
        name = spelled if (spelled := resolve(key, inputs)) and spelled not in columns else key
        found = (resolve(each.name, columns) for each in expression.references(list(columns)))
        reads = tuple(dict.fromkeys(filter(None, found)))
        try:
            for read in filter(broken.get, reads):
                raise SqlError(f"it reads {read}, of which {broken[read]}")
            sql = translate(expression, pa.schema({read: columns[read] for read in reads}))
            assert engine
            columns[name] = engine.evaluate(sql, [pa.nulls(0, columns[read]) for read in reads], 0).values.type
            steps.append(Step(name=name, reads=reads, sql=sql, replaces=name in types))
        except SqlError as error:
            columns[name], broken[name] = pa.null(), str(error)
    recipe = Recipe(
        types=types,
        timezone=logs.timezone,
        timestamp_format=logs.source.timestamp_format,
        null_values=logs.source.null_values,
        tables=tuple(
            KeptTable(join=at, keys=tuple(resolve(key, types) or key for key in j.keys), columns=(*j.added,), files=())
            for at, j in enumerate(plan.joins)
        ),
        steps=tuple(steps),
    )
    return without(recipe, {name: why for name, why in broken.items() if name in inputs}, inputs)


def without(recipe: Recipe, left: dict[str, str], inputs: Collection[str]) -> Recipe:
    """Leave these columns to the caller, with the inputs that are made from them, and keep what the others need."""
    lost = {
        name: left[name] if name in left else f"it is made from {cause}, and {left[cause]}"
        for name in inputs
        for cause in [behind for behind, _ in recipe.lineage(name) if behind in left][:1]
    }
    if lost.keys() - left.keys():
        return without(recipe, left | lost, inputs)
    kept = [each for name in inputs if name not in lost for each in recipe.lineage(name)]
    tables = [
        table.model_copy(update={"columns": columns})
        for table in recipe.tables
        if (columns := tuple(name for name in table.columns if (name, table) in kept))
    ]
    update = {
        "types": {name: kind for name, kind in recipe.types.items() if name in dict(kept)},
        "tables": tuple(tables),
        "steps": tuple(step for step in recipe.steps if (step.name, step) in kept),
        "left_to_caller": recipe.left_to_caller | lost,
    }
    return recipe.model_copy(update=update)


def _with_tables(
    cluster: Cluster, plan: ConversionPlan, recipe: Recipe, inputs: Collection[str], folder: Location
) -> Recipe:
    """Write what the recipe needs of each side table. One that is too large for a consumer is left to the caller."""
    tables, left = [], dict[str, str]()
    for table in recipe.tables:
        join = plan.joins[table.join]
        join = replace(join, keys=dict(zip(table.keys, join.keys.values(), strict=True)))
        parts = {f"join-{table.join}/{at}.parquet": task for at, task in enumerate(tasks_of(cluster, join.file_sample))}
        if sum(cluster.map(partial(_keep, join, table.columns, folder), list(parts.items()))) > MOST_TABLE_BYTES:
            left |= dict.fromkeys(table.columns, f"its side table takes over {MOST_TABLE_BYTES >> 20:,} MB in memory")
        tables.append(table.model_copy(update={"files": tuple(parts)}))
    return without(recipe.model_copy(update={"tables": tuple(tables)}), left, inputs)


def _keep(join: Join, columns: Sequence[str], folder: Location, part: tuple[str, ParseTask]) -> int:
    """Write a part of a side table, and give its size in memory."""
    blocks, size = [side_schema(join, columns).empty_table()], 0
    for block in read_side_table(join, columns, part[1]):
        blocks.append(block)
        if (size := size + block.nbytes) > MOST_TABLE_BYTES:
            return int(size)
    write_table(folder / part[0], pa.concat_tables(blocks), compression="zstd")
    return size


class Trial(NamedTuple):
    """Clean rows of the holdout, and the parts of the log file that they came from."""

    rows: RowRange
    tasks: list[ParseTask]


class Proof(NamedTuple):
    rows: int
    wrong: dict[str, str]


def _trials(cluster: Cluster, plan: ConversionPlan, today: CleanDay, holdout: Sequence[RowRange]) -> list[Trial]:
    uris = {source.digest: locate(source.uri) for source in today.manifest.sources}
    ranges, files = [each for each in holdout if each.source in uris], [file.location for file in plan.logs.files]
    trials = []
    for each in ranges[:: -max(1, -(-len(ranges) // MOST_FILES))]:
        log = uris[each.source]  # the logs may have moved since they were converted
        others = [at for at, file in enumerate(files) if (file != log if log in files else file.name != log.name)]
        trials.append(Trial(each, tasks_of(cluster, plan.logs, set(others))))
    return trials


def _prove(
    work: Location,
    parser: Parser,
    inputs: dict[str, ColumnType],
    recipe: Recipe,
    folder: Location,
    from_clean: Sequence[str],
    trial: Trial,
) -> Proof:
    clean = read_range(work, trial.rows, [*inputs, *from_clean])
    logged, clean = _as_logged(parser, trial.tasks, clean)
    if not len(clean):
        return Proof(0, {})
    logged = logged.select(data_columns(logged))
    for name in (name for name in recipe.types if resolve(name, from_clean)):
        logged = with_column(logged, name, column_as(clean, name, recipe.types[name]))
    columns, wrong = RequestColumns(Preprocessor(inputs, recipe, folder), Request(logged), raw=True), {}
    for name in (name for name in inputs if recipe.step_of(name) is not None or recipe.table_of(name)):
        try:
            ours, sparks = for_each_row(columns.input(name), len(clean)), column_as(clean, name, inputs[name])
        except (PermanentError, pa.ArrowException) as error:
            wrong[name] = f"it fails without Spark on the holdout: {str(error).removesuffix('. Correct the row.')}"
            continue
        if (row := first_difference(ours, sparks)) is not None:
            found = f"{ours[row].as_py()!r:.60} where Spark gives {sparks[row].as_py()!r:.60}"
            place = f"line {clean[LINE][row]} of {trial.tasks[0].layout.location.name}"
            wrong[name] = f"it comes out as {found}, in {place}"
    return Proof(len(clean), wrong)


def _as_logged(parser: Parser, tasks: Sequence[ParseTask], clean: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Pair clean rows with the logged rows that they were made from. Those that are not found are left out."""
    if not len(clean):
        return clean, clean
    first, last = (each.as_py() for each in pc.min_max(clean[LINE]).values())
    start = max((task.span.first_line for task in tasks if task.span.first_line <= first), default=0)
    wanted, blocks = origins_of(clean) >> COPY_BITS, [parser.schema.empty_table()]
    for task in (task for task in tasks if start <= task.span.first_line <= last):
        for block in parser.blocks(task):
            is_wanted = np.isin(origins_of(block) >> COPY_BITS, wanted) & to_mask(block[REASON].is_null())
            blocks.append(block.filter(is_wanted))
            if len(block) and block[LINE][-1].as_py() >= last:
                break
    logged = pa.concat_tables(blocks)
    places = pc.index_in(pa.array(wanted), pa.array(origins_of(logged) >> COPY_BITS))
    return logged.take(places.drop_null()), clean.filter(places.is_valid())


def first_difference(ours: pa.Array, sparks: pa.Array) -> int | None:
    """Find the first row in which a model could tell two columns apart. It takes numbers in 32 bits."""
    if is_list(ours.type):
        lengths = list_lengths(ours)
        if len(uneven := np.flatnonzero(lengths != list_lengths(sparks))):
            return int(uneven[0])
        item = first_difference(ours.flatten(), sparks.flatten())
        return None if item is None else int(np.searchsorted(np.cumsum(lengths), item, side="right"))
    if pa.types.is_floating(ours.type):
        left, right = (np.asarray(each.fill_null(np.nan)) for each in (ours, sparks))
        same = np.isclose(left, right, rtol=1e-7, atol=0, equal_nan=True)
    else:
        same = to_mask(pc.equal(ours.fill_null(""), sparks.fill_null("")))
    return None if same.all() else int(same.argmin())
