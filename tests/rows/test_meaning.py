import pytest

from daybreak.rows.meaning import Meaning, changes
from tests.support import write_config


@pytest.mark.parametrize(("label", "is_changed"), [("clicked", True), ("good", True), ("bought", False)])
def test_a_new_window_changes_only_the_labels_that_read_its_stream(tmp_path, label, is_changed):
    def meaning(within):
        stream = {"path": "events/{day}.csv", "key": "id"}
        events = [stream | {"name": "clicked", "within": within}, stream | {"name": "bought", "within": "1d"}]
        source = {"path": "{day}.csv", "timestamp": "ts", "events": events, "derive": {"good": "clicked OR bought"}}
        return Meaning.of(write_config(tmp_path, source=source, label=label, features={"numeric": ["x"]}), {})

    assert bool(changes(meaning("1h"), meaning("2h"))) == is_changed
