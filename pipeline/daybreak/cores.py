"""How many cores a process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def cores(cgroup: Path = _CGROUP) -> int:
    """Count the cores that this process may keep busy, which in a container are fewer than the machine has."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, and v1
        with suppress(OSError, ValueError):  # without a limit, the quota is `max` or -1
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count
