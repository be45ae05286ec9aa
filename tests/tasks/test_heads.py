import math

import pytest

from daybreak.tasks.heads import first_logits, with_heads
from daybreak.tasks.task import ONE_TASK, BinaryTask, LabelSums, NumberTask

CLICK, LIKE, WATCH = BinaryTask(name="click"), BinaryTask(name="like"), NumberTask(name="watch")
BUY = BinaryTask(name="buy", given="click")
SUMS = {
    "click": LabelSums(weight=100, total=20, squares=20),
    "like": LabelSums(weight=100, total=1, squares=1),
    "buy": LabelSums(weight=50, total=5, squares=5),
    "watch": LabelSums(weight=100, total=200, squares=1600),
}


def heads(tasks):
    return {task.name: task.head for task in tasks}


def test_a_head_follows_its_task_from_a_label_through_a_change_of_order_and_no_other_takes_it():
    first = with_heads([WATCH, CLICK], SUMS, ONE_TASK, {"click": "score"})
    second = with_heads([LIKE, WATCH], SUMS, first, {"watch": "watch"})

    assert (heads(first), heads(second)) == ({"watch": 1, "click": 0}, {"like": 2, "watch": 1})
    assert list(first_logits(second, SUMS, first)) == ["like"]


def test_a_scale_is_inherited_until_the_label_is_defined_anew():
    parents = with_heads([WATCH], SUMS, (), {})
    in_thousandths = {"watch": LabelSums(weight=100, total=2e5, squares=1.6e9)}

    assert with_heads([WATCH], in_thousandths, parents, {"watch": "watch"})[0].scale == 8
    assert with_heads([WATCH], in_thousandths, parents, {}) == (NumberTask(name="watch", scale=8000),)


@pytest.mark.parametrize(
    "changed", [NumberTask(name="like"), BinaryTask(name="like", given="click"), BinaryTask(name="like", is_slow=True)]
)
def test_a_logit_that_means_something_else_starts_again(changed):
    parents = with_heads([CLICK, LIKE], SUMS, (), {})

    assert heads(with_heads([CLICK, changed], SUMS, parents, {"like": "like"})) == {"click": 0, "like": 2}


def test_a_task_starts_at_its_mean_in_the_first_run_that_has_its_labels():
    waiting = SUMS | {"buy": LabelSums(), "watch": LabelSums(weight=3)}
    first = with_heads([CLICK, BUY, WATCH], waiting, (), {})
    second = with_heads([CLICK, BUY, WATCH], SUMS, first, {name: name for name in heads(first)})

    assert first_logits(first, waiting, ()) == pytest.approx({"click": math.log(20 / 80)})
    assert first_logits(second, SUMS, first) == pytest.approx({"buy": 0, "watch": math.log(2 / 8)})
    assert heads(second) == heads(first)
