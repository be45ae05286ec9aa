"""How an error in a task becomes one of ours on the driver."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from daybreak.cluster.workers import after_task
from daybreak.errors import DaybreakError, PermanentError, TransientError

_FULL_DISK = "Spark has no space left on a disk. Free its local folders, or move them with SPARK_LOCAL_DIRS and TMPDIR."
_CARRIED = re.compile(r"daybreak-error:([0-9a-f]+)")


@contextmanager
def carried() -> Iterator[None]:
    """Inside a task: lets our errors reach the driver, to which Spark passes only their text."""
    try:
        yield
    except DaybreakError as error:
        payload = json.dumps([isinstance(error, PermanentError), str(error)]).encode().hex()
        raise RuntimeError(f"daybreak-error:{payload}") from error
    finally:
        after_task()


@contextmanager
def reported() -> Iterator[None]:
    """On the driver: turns a failed Spark job into one of our errors."""
    try:
        yield
    except Exception as error:
        if found := _CARRIED.search(str(error)):
            permanent, message = json.loads(bytes.fromhex(found[1]))
            raise (PermanentError if permanent else TransientError)(message) from None
        if type(error).__module__.startswith(("py4j", "pyspark")):
            cause = "\n".join(line for line in str(error).splitlines() if not line.startswith("\t"))
            if "No space left on device" in cause:
                raise TransientError(f"{_FULL_DISK}\n{cause[:1000]}") from error
            raise TransientError(f"Spark failed. `daybreak doctor` checks its set-up.\n{cause[:4000]}") from error
        raise
