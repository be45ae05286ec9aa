"""What a process holds on the local disk only while it lives: its temporary files, and locks on folders."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "daybreak-run-"


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Lock a folder, or raise BlockingIOError. The lock takes no space, and ends with the process however that ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def own_scratch() -> Iterator[Path]:
    """Keep the temporary files of this process and its children in one folder, which `gc` finds if it is killed."""
    unnamed, before = Path(tempfile.mkdtemp(prefix=".")), os.environ.get("TMPDIR")
    with held(unnamed):
        folder = unnamed.rename(unnamed.with_name(PREFIX + unnamed.name[1:]))  # so it is never seen unlocked
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
        try:
            yield folder
        finally:
            tempfile.tempdir = None
            del os.environ["TMPDIR"]
            os.environ.update({"TMPDIR": before} if before else {})
            shutil.rmtree(folder, ignore_errors=True)


def abandoned_scratch() -> Iterator[Path]:
    """Find the folders of `own_scratch` whose process has died."""
    # Not gettempdir(), which passes over a folder that is too full to write to.
    for folder in sorted(Path(os.environ.get("TMPDIR") or "/tmp").glob(f"{PREFIX}*")):
        with suppress(OSError), held(folder):  # its process lives, or it is another user's
            yield folder
