"""What the pointer's history says of the champions."""

import pytest

from daybreak.registry.pointer import Event, Pointer


def name(number):
    return f"2026-03-{number:02}-0"


@pytest.mark.parametrize(
    ("champion", "line"),
    [(5, [2, 3, 4, 5]), (6, [2, 6]), (7, [2, 6, 7]), (8, [2, 6, 7, 8]), (9, [6, 7, 8, 9])],
)
def test_a_champion_that_left_three_behind_is_compared_with_its_parent_on_three_days(champion, line):
    undone = {6: tuple(map(name, (3, 4, 5)))}
    history = [Event(action="promote", version=name(at), undoes=undone.get(at, ())) for at in range(1, 10)]

    assert Pointer(history=history).line_to(name(champion), 3) == [*map(name, line)]
