import pytest

from daybreak.rows.meaning import Meaning, changes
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
