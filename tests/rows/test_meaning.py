import pytest

from daybreak.errors import PermanentError
from daybreak.rows.meaning import Meaning, changed_outputs, changes, is_same_task, require_hidden_labels
from tests.support import write_config


@pytest.mark.parametrize(("label", "is_changed"), [("clicked", True), ("good", True), ("bought", False)])
def test_a_new_window_changes_only_the_labels_that_read_its_stream(tmp_path, label, is_changed):
    def meaning(within):
        stream = {"path": "events/{day}.csv", "key": "id"}
        events = [stream | {"name": "clicked", "within": within}, stream | {"name": "bought", "within": "1d"}]
        source = {"path": "{day}.csv", "timestamp": "ts", "events": events, "derive": {"good": "clicked OR bought"}}
        return Meaning.of(write_config(tmp_path, source=source, label=label, features={"numeric": ["x"]}).logs, {})

    assert bool(changes(meaning("1h"), meaning("2h"))) == is_changed


@pytest.mark.parametrize(
    ("step", "is_changed"),
    [("kind='a b'  or n>1", False), ("kind = 'ab' OR n > 1", True), ("kind = 'A b' OR n > 1", True)],
)
def test_spacing_and_case_change_a_label_only_within_quotes(step, is_changed):
    def meaning(sql):
        return Meaning(label="good", weight=None, filter=None, derive={"good": sql}, inputs={})

    assert bool(changes(meaning("kind = 'a b' OR n > 1"), meaning(step))) == is_changed


def of_tasks(**labels):
    tasks = {name: each if isinstance(each, dict) else {"label": each} for name, each in labels.items()}
    first = next(iter(tasks.values()))["label"]
    return Meaning(label=first, tasks=tasks, weight=None, filter=None, derive={}, inputs={"length": "number"})


ONE_LABEL = of_tasks(click="c").model_copy(update={"tasks": {}})


@pytest.mark.parametrize(
    ("before", "now", "alike", "has_same_main"),
    [
        (ONE_LABEL, of_tasks(click="C", like="l"), {"click": "score"}, True),
        (of_tasks(click="c", like="l"), ONE_LABEL, {"score": "click"}, True),
        (of_tasks(click="c", like="l"), of_tasks(love="l", click="c"), {"love": "like", "click": "click"}, False),
        (of_tasks(click="c"), of_tasks(click={"label": "c", "loss_weight": 2}), {"click": "click"}, True),
    ],
)
def test_adding_removing_or_reordering_tasks_changes_no_label(before, now, alike, has_same_main):
    assert changes(before, now) == []
    assert now.counterparts(before) == alike
    assert is_same_task(before, now, ["length"]) == has_same_main


@pytest.mark.parametrize(
    ("like", "shown"),
    [
        ("other", "'other'"),
        ({"label": "l", "kind": "number"}, "'l' as a number"),
        ({"label": "l", "given": "click"}, "'l' given click"),
    ],
)
def test_a_task_that_is_defined_anew_is_named(like, shown):
    (change,) = changes(of_tasks(click="c", like="l"), of_tasks(click="c", like=like))

    assert change.startswith(f"The label of like is now {shown}; the champion's is 'l',")


@pytest.mark.parametrize(
    ("before", "old_score", "now", "score", "told"),
    [
        (ONE_LABEL, None, of_tasks(click="c", like="l"), None, ["named outputs"]),
        (ONE_LABEL, None, of_tasks(like="l", click="c"), "click", ["named outputs"]),
        (ONE_LABEL, None, of_tasks(like="l", click="c"), None, ["score is now 'like'; the champion's is 'c'", "named"]),
        (of_tasks(a="c", b="l"), None, of_tasks(b="l", a="c"), None, ["score is now 'b'"]),
        (of_tasks(a="c", b="l"), "a+3*b", of_tasks(b="l", a="c"), "a + (3 * b)", []),
        (of_tasks(a="c", b="l"), "a + 3 * b", of_tasks(a="c", b="l"), "a + 4 * b", ["score is now 'a + 4 * b'"]),
        (of_tasks(a="c", b="l"), "a + b", of_tasks(a="c", love="l"), "a + love", ["no longer get the output b"]),
        (of_tasks(a="c", b="l"), "a + b", of_tasks(a="c", b="other"), "a + b", []),
        (of_tasks(a="c"), None, of_tasks(a="c", b="l"), None, []),
        (of_tasks(a="c"), None, ONE_LABEL, None, ["no longer get the output a"]),
    ],
)
def test_callers_are_told_of_a_lost_output_and_of_another_score(before, old_score, now, score, told):
    found = changed_outputs(before, old_score, now, score)

    assert len(found) == len(told)
    assert all(words in change for words, change in zip(told, found, strict=True))


def test_tasks_without_the_champions_label_have_changed_it():
    assert changes(ONE_LABEL, of_tasks(like="l"))


def test_a_label_may_read_a_feature_among_other_columns():
    require_hidden_labels(of_tasks(long="played > length"))
    with pytest.raises(PermanentError, match="length under features"):
        require_hidden_labels(of_tasks(long="length > 60"))
