"""Find the id by which rows repeat, where the config names none. Intervals that ignore it are too narrow."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from daybreak.rows.clean import column_as, read_clean
from daybreak.rows.column_types import ColumnType
from daybreak.storage.location import Location

FEWEST_GROUPS = 30
_NAMES_A_USER = re.compile(r"(?i)(u|user|member|customer|visitor|viewer|account|cookie|device)[ _-]?(id|key)?")


def user_column(categorical: Sequence[str], files: Sequence[Location]) -> str | None:
    """Pick the feature that is named like a user's id, or else the one with the most values in the first file."""
    if not files:
        return None
    rows, text = read_clean(files[0], list(categorical)), ColumnType(storage="text")
    values = {name: pc.count_distinct(column_as(rows, name, text)).as_py() for name in categorical}
    ids = (name for name in categorical if values[name] >= FEWEST_GROUPS)
    return max(ids, key=lambda name: (bool(_NAMES_A_USER.fullmatch(name)), values[name]), default=None)
