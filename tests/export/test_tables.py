"""A table's chain holds what a plain array would, and stays short and small."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daybreak.errors import PermanentError
from daybreak.export.capacity import memory_limit_bytes, require_room_inside
from daybreak.export.tables import MappedTable, Patch, TableChain, extend_chain
from daybreak.features.schema import Input, Schema
from daybreak.storage.links import MOST_CHANGES, Link, needs_new_base
from daybreak.storage.location import DamagedError
from daybreak.storage.uris import locate

EMPTY = TableChain(name="user", layer=0, rows=0, widths=(4, 1))
DAYS = st.lists(st.tuples(st.sets(st.integers(0, 39), max_size=25), st.integers(0, 3)), min_size=1, max_size=6)


def patch(rows, columns=slice(0, 4), seed=0):
    random, width = np.random.default_rng(seed), columns.stop - columns.start
    return Patch(
        np.array(rows, np.int64), columns, [np.float32(random.random((len(rows), each))) for each in (width, 1)]
    )


@given(DAYS)
def test_a_chain_reads_as_the_array_that_had_the_same_changes(tmp_path_factory, monkeypatch, days):
    monkeypatch.setattr("daybreak.export.tables.BLOCK_VALUES", 28)
    versions, chain = locate(tmp_path_factory.mktemp("registry")) / "versions", EMPTY
    values, state = np.zeros((0, 4), np.float32), np.zeros((0, 1), np.float32)
    for day, (touched, added) in enumerate([(set(), 40), *days]):
        new = list(range(len(values), len(values) + added))
        left, right = sorted(touched) + new, sorted(touched)[::2] + new
        patches = [patch(left, slice(0, 2), 2 * day), patch(right, slice(2, 4), 2 * day + 1)]
        values, state = np.pad(values, ((0, added), (0, 0))), np.pad(state * np.float32(0.9), ((0, added), (0, 0)))
        for each in patches:
            values[each.rows, each.columns], state[each.rows] = each.slots
        chain = extend_chain(chain.handed_down(versions / str(day - 1)), patches, 0.9, versions / str(day), "0")

        for slot, expected in enumerate((values, state)):
            table = MappedTable(chain, versions / str(day), slot)
            np.testing.assert_array_equal(table.read(np.arange(len(values))), expected)
            np.testing.assert_array_equal(table.read(np.arange(3, len(values), 7)), expected[3::7])
        assert sum(link.entries for link in chain.links) < 2 * len(values)


def test_a_new_base_is_due_once_the_changes_add_up_to_one_or_are_too_many():
    def links(*entries):
        return [Link(files={}, entries=each) for each in entries]

    assert needs_new_base([], 0, 100)
    assert not needs_new_base(links(100, 40, 40), 19, 100)
    assert needs_new_base(links(100, 40, 40), 20, 100)
    assert not needs_new_base(links(100, *[0] * (MOST_CHANGES - 1)), 0, 100)
    assert needs_new_base(links(100, *[0] * MOST_CHANGES), 0, 100)


@pytest.mark.parametrize("kept_bytes", [0, 50, 140])
def test_a_file_that_is_cut_short_is_named(tmp_path, kept_bytes):
    chain = extend_chain(EMPTY, [patch(range(9))], 1, locate(tmp_path), "0")
    file = tmp_path / "tables/0-values.npy"
    file.write_bytes(file.read_bytes()[:kept_bytes])

    with pytest.raises(DamagedError, match=r"tables/0-values\.npy is missing or damaged"):
        MappedTable(chain, locate(tmp_path))


def test_a_table_in_s3_is_fetched_once_and_outlives_its_files(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    chain = extend_chain(EMPTY, [whole := patch(range(9))], 1, bucket, "0")
    first = MappedTable(chain, bucket)
    with monkeypatch.context() as patched:
        patched.delattr("daybreak.storage.links.copy_file")
        second = MappedTable(chain, bucket)
    (bucket / "tables/0-values.npy").delete()
    monkeypatch.setattr("daybreak.storage.links.COPY_SECONDS", -1)
    MappedTable(chain, bucket, slot=1)

    assert len([file for file in tmp_path.glob("*/*") if not file.suffix]) == 1
    for table in (first, second):
        np.testing.assert_array_equal(table.read(np.arange(9)), whole.slots[0])


def test_neither_a_copy_of_a_damaged_object_nor_a_cut_copy_outlasts_the_damage(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    chain, file = extend_chain(EMPTY, [whole := patch(range(9))], 1, bucket, "0"), bucket / "tables/0-values.npy"
    sound = file.read()
    file.write(sound[:-4] + bytes(4))
    assert MappedTable(chain, bucket).read(np.arange(9))[-1, -1] == 0

    file.write(sound)
    np.testing.assert_array_equal(MappedTable(chain, bucket).read(np.arange(9)), whole.slots[0])
    for copy in tmp_path.glob("daybreak-tables-*/*"):
        copy.write_bytes(b"")
    np.testing.assert_array_equal(MappedTable(chain, bucket).read(np.arange(9)), whole.slots[0])


def test_tables_inside_are_refused_where_a_process_could_not_hold_them():
    schema = Schema(inputs=(Input(name="user", kind="categorical", rows=100_000_000, vocabulary="a.parquet"),))

    require_room_inside(schema, 16, champion_bytes=0, limit_bytes=16 * 10**9)
    with pytest.raises(PermanentError, match=r"each scoring task.* needs 21\.2 GB.* 16\.0 GB.*export\.tables: beside"):
        require_room_inside(schema, 16, champion_bytes=106 * 10**8, limit_bytes=16 * 10**9)


def test_the_limit_is_the_lowest_of_the_machines_and_the_containers(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "some").write_text("1000\n")
    monkeypatch.setattr(
        "daybreak.export.capacity._CONTAINER_LIMITS", [tmp_path / each for each in ("no", "none", "some")]
    )

    assert memory_limit_bytes() == 1000
