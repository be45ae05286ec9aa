"""Print a page for one of Airflow's tabs. It is a program of its own so that it can have the DAG's credentials."""

import sys
from datetime import date

from daybreak.config.load import load_config
from daybreak.errors import DaybreakError
from daybreak.run.pages import history_page, stored_page
from daybreak.run.status import Records, Tab
from daybreak.storage.outages import without_waiting


def page(config_path: str, tab: Tab, kind: str, key: str = "") -> bytes:
    """Make the page of the `history`, a `day` or a `version`; or the `status`, as JSON."""
    records = Records.of(load_config(config_path))
    if kind == "status":
        return records.status().model_dump_json().encode()
    if kind == "history":
        return history_page(records.registry, records.work, records.expected, tab)
    day, version = (date.fromisoformat(key), None) if kind == "day" else (None, key)
    return stored_page(records.registry, records.work, day, version, records.expected, tab)


if __name__ == "__main__":
    try:
        with without_waiting():  # a person would rather hear of an outage than sit through it
            sys.stdout.buffer.write(page(sys.argv[1], Tab.model_validate_json(sys.argv[2]), *sys.argv[3:]))
    except (DaybreakError, OSError) as error:
        sys.exit(str(error))
