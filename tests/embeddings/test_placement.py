import pytest
from hypothesis import given
from hypothesis import strategies as st

from daybreak.embeddings.placement import describe_plan, lay_out, plan_tables
from daybreak.errors import PermanentError

MILLION = 1_000_000


def kinds(plan):
    return {each.table: (each.kind, each.owners) for each in plan}


def test_small_tables_are_copied_middling_ones_spread_and_a_dominant_one_cut():
    rows = {"device": 5, "user": 50 * MILLION, "item": 2 * MILLION, "query": 2 * MILLION}

    assert kinds(plan_tables({"a": 2 * MILLION, "b": 2 * MILLION}, 16, 2)) == {
        "a": ("whole", (0,)),
        "b": ("whole", (1,)),
    }
    assert kinds(plan_tables(rows, 16, 2))["device"] == ("replicated", (0, 1))
    assert kinds(plan_tables(rows, 16, 2))["user"] == ("rows", (0, 1))
    assert kinds(plan_tables(rows, 128, 2))["user"] == ("columns", (0, 1))


def test_the_user_overrides_by_name_or_pattern_and_a_typo_is_refused():
    plan = plan_tables({"user": 10, "tag": 10}, 16, 2, placement={"*": "rows", "tag": "whole"}, host_tables=["u*"])

    assert describe_plan(plan, 64) == [
        "Table user, 10 rows: cut by rows over ranks 0, 1, 0.0 MB each, in host memory.",
        "Table tag, 10 rows: whole on rank 0, 0.0 MB each.",
    ]
    with pytest.raises(PermanentError, match="No embedding table matches 'usr'"):
        plan_tables({"user": 10}, 16, 2, placement={"usr": "rows"})


@given(st.lists(st.integers(1, 30 * MILLION), min_size=1, max_size=8), st.integers(1, 5), st.sampled_from([8, 96]))
def test_a_plan_is_balanced_fits_the_device_and_holds_each_number_once(sizes, ranks, width):
    plan = plan_tables({str(at): size for at, size in enumerate(sizes)}, width, ranks, memory_bytes=1 << 30)
    sharded = [each for each in plan if each.kind != "replicated"]

    def load(tables, rank):
        return sum(each.share(4 * width) for each in tables if rank in each.owners)

    for rank in range(ranks):
        assert load([each for each in plan if not each.in_host_memory], rank) <= 1 << 30
        assert load(sharded, rank) <= 1.11 * sum(each.rows * 4 * width for each in sharded) / ranks
    for each, shards in zip(sharded, lay_out(sharded, width, ranks).values(), strict=True):
        assert sum(len(shard.rows) * len(shard.columns) for shard in shards) == each.rows * width
