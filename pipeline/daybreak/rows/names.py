"""Column names match whatever their case and spacing: `User ID` is `user_id`."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from daybreak.config.section import suggestion

LABEL = "__label"
"""The main task's."""
BAG_INDICES, BAG_VALUES = "_indices", "_values"
"""GDMix stores a sparse bag as two features, named with these endings."""
MAP_WEIGHTS = ".weights"
"""After the name of a map from ids to numbers, this names its numbers as a list."""


def label_column(task: str) -> str:
    """Name the column for the label of a task other than the main one."""
    return f"{LABEL}_{task}"


def label_columns(tasks: Iterable[str]) -> dict[str, str]:
    """Name the column of each task's label. The main task is the first."""
    return {task: label_column(task) if at else LABEL for at, task in enumerate(tasks)}


@lru_cache(maxsize=1 << 16)
def fold(name: str) -> str:
    return re.sub(r"(?<=[^\s_])[\s_]+", "_", name.strip()).casefold()


def resolve(name: str, columns: Iterable[str]) -> str | None:
    """The column that a name stands for."""
    columns = columns if isinstance(columns, Collection) else list(columns)
    if name in columns:
        return name
    folded = fold(name)
    return next((column for column in columns if fold(column) == folded), None)


def respell(header: Sequence[str], preferred: Iterable[str]) -> list[str]:
    """The header, with each name spelled as in `preferred` unless that spelling is taken."""
    wanted, present = list(preferred), set(header)
    free = {fold(name): name for name in reversed(wanted) if name not in present}
    exact = set(wanted)
    return [name if name in exact else free.pop(fold(name), name) for name in header]


def describe_columns(name: str, columns: Sequence[str]) -> str:
    shown = ", ".join(f"{column:.40}" for column in columns[:30]) + (", ..." if len(columns) > 30 else "")
    return f"its columns are {shown}.{suggestion(name, columns)}"
