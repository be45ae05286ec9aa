"""A vocabulary: each value's row in its embedding table, how often it has been seen, and when last.

A value with no row yet is waiting to reach `min_count`. It is stored as one Parquet file; or, beside a model, as a
chain that is mapped into memory.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.config.features import USUAL_MIN_COUNT, CategoricalFeature
from daybreak.features.mapped_vocabulary import CHAIN_SUFFIX, MappedVocabulary, write_chain
from daybreak.features.schema import FIRST_ROW, UNSEEN_ROW, Schema
from daybreak.rows.ids import former_spellings, respelled
from daybreak.storage.location import Location
from daybreak.storage.tables import open_table, read_columns, read_table, write_table

MAX_WAITING = 20_000_000
SMALL_TABLE = 100_000
"""Where a feature has no more values, by default each gets a row at first sight, so that none of its rows is lost."""
COUNTS = pa.schema({"value": pa.large_string(), "count": pa.int64(), "last_day": pa.int32(), "row": pa.int32()})
"""Days are ordinals. A stored vocabulary also has `is_new`: the row was given out in this run, and starts afresh."""
_BY_MERIT = [("count", "descending"), ("last_day", "descending"), ("value", "ascending")]
_BATCH_ROWS = 16_384
FEWEST_SIGHTINGS, LONE_SHARE = 1000, 0.95

Lookup = Callable[[pa.ChunkedArray], NDArray[np.int32]]
"""Gives each value's row."""


def count_values(values: pa.Array | pa.ChunkedArray, day: date) -> pa.Table:
    """Count the distinct values, in one chunk.

    Arrow's groups are slices, and a slice is pickled with all that it was cut from.
    """
    entries, places = entries_and_places(values)
    counts = np.bincount(places, minlength=len(entries))[: len(entries)]
    days, rows = np.full(len(entries), day.toordinal(), np.int32), pa.nulls(len(entries), pa.int32())
    return _merged([pa.table([entries, counts, days, rows], schema=COUNTS).filter(counts > 0)]).combine_chunks()


def add_counts(counts: Iterable[pa.Table]) -> pa.Table:
    """Add counts up as they come, so that memory follows the number of distinct values and not that of the pieces."""
    pending, merged_rows = [COUNTS.empty_table()], 0
    for piece in counts:
        pending.append(piece)
        if sum(map(len, pending)) > 2 * merged_rows + 4_000_000:
            pending = [_merged(pending)]
            merged_rows = len(pending[0])
    return _merged(pending)


def extend_vocabulary(inherited: pa.Table, counts: pa.Table, feature: CategoricalFeature, today: date) -> pa.Table:
    """Extend a vocabulary by new counts.

    Values that have a row keep it until they are too old. The most frequent of the others take the free rows.
    """
    former = former_spellings(inherited.filter(pc.field("row").is_valid())["value"])
    counts = counts.set_column(0, "value", respelled(counts["value"], former))
    known = _merged([inherited.select(COUNTS.names), counts]) if len(inherited) else counts
    known = known.filter(pc.field("last_day") >= today.toordinal() - feature.max_age_days)
    holders, waiting = known.filter(pc.field("row").is_valid()), known.filter(pc.field("row").is_null())
    if len(holders) > feature.max_size:
        holders = holders.sort_by(_BY_MERIT)[: feature.max_size]
    is_due, room = pc.field("count") >= (feature.min_count or USUAL_MIN_COUNT), feature.max_size - len(holders)
    if feature.min_count is None and len(known) <= SMALL_TABLE:
        is_due = pc.field("count") > 0
    due = waiting.filter(is_due).sort_by(_BY_MERIT)
    admitted, waiting = due[:room], pa.concat_tables([due[room:], waiting.filter(~is_due)])
    if len(waiting) > MAX_WAITING:
        waiting = waiting.sort_by(_BY_MERIT)[:MAX_WAITING]
    candidates = np.arange(FIRST_ROW, FIRST_ROW + len(holders) + len(admitted), dtype=np.int32)
    free = candidates[~np.isin(candidates, np.asarray(holders["row"]))][: len(admitted)]
    admitted = admitted.set_column(COUNTS.get_field_index("row"), "row", pa.array(free))
    parts = ((holders, False), (admitted, True), (waiting, False))
    return pa.concat_tables(part.append_column("is_new", pa.repeat(is_new, len(part))) for part, is_new in parts)


def warn_of_lone_values(name: str, vocabulary: pa.Table) -> str | None:
    """Warn of a feature whose values almost never repeat. It can teach nothing, and every version has to store it."""
    counts = np.asarray(vocabulary["count"])
    sightings, lone = int(counts.sum()), int((counts == 1).sum())
    if sightings < FEWEST_SIGHTINGS or lone < LONE_SHARE * sightings:
        return None
    return (
        f"Warning: the values of {name} almost never repeat: {lone:,} of {sightings:,} were seen only once. A model "
        "learns nothing from those, yet each version stores them. If it is an id of requests or rows, remove it "
        "from features; otherwise hash_buckets bounds its size."
    )


def write_vocabulary(location: Location, vocabulary: pa.Table, inherited: Location | None) -> None:
    """Store a vocabulary in the form that the file's name asks for. A chain goes on from an inherited one."""
    if not is_chain(location):
        write_table(location, vocabulary, use_dictionary=False)
        return
    # Other spellings have no count, which tells them from the vocabulary's own values.
    others = _other_spellings(vocabulary.filter(pc.field("row").is_valid()))
    others = others.append_column("is_new", pa.repeat(False, len(others)))
    before = MappedVocabulary(inherited) if inherited and is_chain(inherited) else None
    write_chain(location, pa.concat_tables([vocabulary, others], promote_options="default"), before)


def is_chain(location: Location) -> bool:
    return location.name.endswith(CHAIN_SUFFIX)


def read_vocabulary(location: Location, columns: list[str] | None = None) -> pa.Table:
    if not is_chain(location):
        return read_table(location, columns)
    vocabulary = MappedVocabulary(location).entries().filter(pc.field("count").is_valid())
    return vocabulary.select(columns or vocabulary.column_names)


def read_admitted(location: Location) -> pa.Table:
    """Read the values that have a row."""
    columns = ["value", "row", "is_new"]
    if is_chain(location):
        return read_vocabulary(location, columns).filter(pc.field("row").is_valid())
    with open_table(location) as file:  # those that are waiting come last, and are often the most
        end = np.flatnonzero(read_columns(file, ["row"])["row"].is_valid()).max(initial=-1) + 1
        batches = islice(file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False), -(-end // _BATCH_ROWS))
        head = pa.Table.from_batches(batches, pa.schema(map(file.schema_arrow.field, columns)))[:end]
    return head.filter(head["row"].is_valid()) if head["row"].null_count else head


def some_admitted(location: Location) -> list[str]:
    """Find one value that has a row, if any has, without reading a chain whole."""
    if not is_chain(location):
        return list(read_admitted(location)["value"][:1].to_pylist())
    parts = reversed(MappedVocabulary(location).parts)
    first = ((part, pc.index(part["row"].is_valid(), True).as_py()) for part in parts)
    return [part["value"][at].as_py() for part, at in first if at >= 0][:1]


def read_lookup(location: Location) -> pa.Table:
    """Read the `row` of each `value` that has one, under its spelling in clean rows as well as the one that is held."""
    admitted = read_admitted(location).select(["value", "row"])
    return pa.concat_tables([admitted, _other_spellings(admitted)])


def open_lookups(schema: Schema, folder: Location) -> dict[str, Lookup]:
    """Make a lookup for each of the schema's vocabularies, by its file. One in Parquet is read when it is asked."""
    files = (folder / each.vocabulary for each in schema.tables if each.vocabulary)
    return {file.name: MappedVocabulary(file).rows if is_chain(file) else partial(_look_up, file) for file in files}


def _look_up(location: Location, values: pa.ChunkedArray) -> NDArray[np.int32]:
    admitted = read_lookup(location)
    if len(admitted) > 2 * len(values):  # building a hash table costs far more than probing one
        admitted = admitted.filter(pc.is_in(admitted["value"], values))
    return np.asarray(admitted["row"].take(pc.index_in(values, admitted["value"])).fill_null(UNSEEN_ROW))


def _other_spellings(admitted: pa.Table) -> pa.Table:
    """Give the `value` and `row` of the ids that are held under another spelling than they have in clean rows."""
    admitted = admitted.select(["value", "row"])
    if not len(former := former_spellings(admitted["value"])):
        return admitted[:0]
    rows = admitted["row"].take(pc.index_in(former["held"], admitted["value"]))
    return pa.table([former["value"], rows], schema=admitted.schema)


def new_values(location: Location, most_rows: int) -> Iterator[pa.RecordBatch]:
    """Yield the values that got their row in this run, a part at a time."""
    if is_chain(location):
        newest = MappedVocabulary(location).parts[-1].select(["value", "row", "is_new"])
        batches = (newest[start : start + most_rows] for start in range(0, len(newest), most_rows))
        yield from (batch.filter(batch["is_new"]) for batch in batches)
        return
    with open_table(location) as file:
        for batch in file.iter_batches(most_rows, columns=["value", "row", "is_new"], use_threads=False):
            yield batch.filter(batch["is_new"])


def _merged(tables: list[pa.Table]) -> pa.Table:
    """Sum the counts by value.

    Arrow groups by `string` seven times as fast as by `large_string`, but it holds only 2 GB.
    """
    rows = pa.concat_tables(tables)
    if rows["value"].nbytes < 2**30:
        rows = rows.set_column(0, "value", rows["value"].cast(pa.string()))
    totals = rows.group_by("value", use_threads=False).aggregate(
        [("count", "sum"), ("last_day", "max"), ("row", "max")]
    )
    return totals.select(["value", "count_sum", "last_day_max", "row_max"]).rename_columns(COUNTS.names).cast(COUNTS)


def entries_and_places(values: pa.Array | pa.ChunkedArray) -> tuple[pa.ChunkedArray, NDArray[np.int32]]:
    """Split ids into their dictionary's entries and each id's place there, so that work is done once an entry.

    A missing id's place is past the last entry. Entries may repeat, or be unused.
    """
    if not pa.types.is_dictionary(values.type):
        values = pa.chunked_array(values if isinstance(values, pa.ChunkedArray) else [values])
        values = values.cast(pa.large_string()).combine_chunks().dictionary_encode()
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    entries = pa.chunked_array([chunk.dictionary for chunk in chunks], values.type.value_type).cast(pa.large_string())
    places, start = [np.zeros(0, np.int32)], 0
    for chunk in chunks:
        places.append(np.asarray(chunk.indices.fill_null(len(entries) - start)) + start)
        start += len(chunk.dictionary)
    return entries, np.concatenate(places)
