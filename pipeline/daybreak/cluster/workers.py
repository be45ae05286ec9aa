"""Spare a Python worker the chores that PySpark does between tasks, which outlast a small one."""

import gc
import sys
from functools import cache
from zipimport import zipimporter


def after_task() -> None:
    _forget_archives()
    _freeze_libraries()


def _forget_archives() -> None:
    """Before a task PySpark may have every zip importer read its archive's index again.

    Python makes the importers anew when it needs them, from the indexes that it has.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


@cache
def _freeze_libraries() -> None:
    """After each task PySpark runs the collector, which need not look at what the first one has imported."""
    gc.collect()
    gc.freeze()
