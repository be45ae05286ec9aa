from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daybreak.loading.shards import default_batch_size, plan_shards


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_uneven_files_give_every_rank_the_same_number_of_steps(ranks):
    plan = plan_shards([1000, 10, 1], lanes=24, batch_size=64)

    assert plan.steps == 16
    assert sum(plan.rows_of(rank, ranks) for rank in range(ranks)) == 1011


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6), st.integers(1, 24), st.integers(1, 200))
def test_lanes_cover_each_row_once_in_even_batches(group_rows, lanes, batch_size):
    plan = plan_shards(group_rows, lanes, batch_size)
    pieces = [piece for lane in range(lanes) for piece in plan.pieces(lane)]
    taken = [sum(plan.taken(lane, step) for lane in range(lanes)) for step in range(plan.steps + 1)]
    sizes = [after - before for before, after in pairwise(taken)]
    by_lane = [plan.rows_of(lane, lanes) for lane in range(lanes)]

    assert [(group, row) for group, start, stop in pieces for row in range(start, stop)] == [
        (group, row) for group, rows in enumerate(group_rows) for row in range(rows)
    ]
    assert max(sizes) <= min(batch_size, min(sizes) + 1)
    assert max(by_lane) - min(by_lane) <= 1


def test_the_default_batch_grows_with_the_data():
    assert [default_batch_size(rows) for rows in (1, 100_000, 10**9)] == [64, 128, 4096]
