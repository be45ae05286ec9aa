"""Whether a model fits in one process with its tables inside, which is known before it is trained."""

import resource
from contextlib import suppress
from pathlib import Path

import psutil

from daybreak.errors import PermanentError
from daybreak.features.schema import Schema

BYTES_PER_ID = 42
"""The least that an id takes in a SavedModel's hash table: 32 bytes a bucket, and 4 buckets for 3 ids or more."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_room_inside(schema: Schema, width: int, champion_bytes: int, limit_bytes: int) -> None:
    """Refuse a model whose tables and vocabularies alone would take more than a process on this host may.

    The export holds the model alone. Give `champion_bytes` where this host scores too, as a task then holds both.
    """
    size = sum(each.rows * (4 * width + BYTES_PER_ID * bool(each.vocabulary)) for each in schema.tables)
    if (needed := size + champion_bytes) > limit_bytes:
        holder = "each scoring task, with the champion," if champion_bytes else "the export"
        raise PermanentError(
            f"With its tables inside, the SavedModel would take {size / 1e9:.1f} GB, so {holder} needs "
            f"{needed / 1e9:.1f} GB; a process here may have {limit_bytes / 1e9:.1f} GB. Set export.tables: beside, "
            "which maps them from disk. The model continues from its champion, and scores the same."
        )


def memory_limit_bytes() -> int:
    """Find the most that a process may allocate: by the machine with its swap, by its container, and by `ulimit`."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return int(min(limit for limit in limits if limit > 0))
