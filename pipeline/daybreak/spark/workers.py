"""What surrounds each task in a Python worker: carrying its error to the driver, and sparing it PySpark's chores."""

import gc
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from zipimport import zipimporter

from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.storage.location import AccessError, DamagedError


def after_task() -> None:
    _forget_archives()
    _freeze_libraries()


def _forget_archives() -> None:
    """Drop the cached zip importers. Before a task PySpark may have every zip importer read its archive's index again.

    Python makes the importers anew when it needs them, from the indexes that it has.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


@cache
def _freeze_libraries() -> None:
    """Hide imported libraries from the collector, which PySpark runs after each task."""
    gc.collect()
    gc.freeze()


_FULL_DISK = "Spark has no space left on a disk. Free its local folders, or move them with SPARK_LOCAL_DIRS and TMPDIR."
_CLASSES = {kind.__name__: kind for kind in (AccessError, PermanentError, TransientError)}
_CARRIED = re.compile(r"daybreak-error:([0-9a-f]+)")


@contextmanager
def carried() -> Iterator[None]:
    """Let a task's error reach the driver with its class, although Spark passes on only its text."""
    try:
        yield
    except DaybreakError as error:
        damaged = error.uri if isinstance(error, DamagedError) else None
        kind = next((name for name in _CLASSES if isinstance(error, _CLASSES[name])), "TransientError")
        payload = json.dumps([kind, str(error), damaged]).encode().hex()
        raise RuntimeError(f"daybreak-error:{payload}") from error
    finally:
        after_task()


@contextmanager
def reported() -> Iterator[None]:
    """Turn a failed Spark job into one of our errors, on the driver."""
    try:
        yield
    except Exception as error:
        if found := _CARRIED.search(str(error)):
            kind, message, damaged = json.loads(bytes.fromhex(found[1]))
            if damaged:
                raise DamagedError(message, damaged) from None
            raise _CLASSES[kind](message) from None
        if type(error).__module__.startswith(("py4j", "pyspark")):
            cause = "\n".join(line for line in str(error).splitlines() if not line.startswith("\t"))
            if "No space left on device" in cause:
                raise TransientError(f"{_FULL_DISK}\n{cause[:1000]}") from error
            raise TransientError(f"Spark failed. `daybreak doctor` checks its set-up.\n{cause[:4000]}") from error
        raise
