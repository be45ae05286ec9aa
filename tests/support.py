"""What tests of several stages share."""

import json
import subprocess
import sys
from collections import defaultdict
from functools import reduce

import yaml

from daybreak.config.load import load_config
from daybreak.config.root import SparkConfig
from daybreak.spark import Cluster


def write_config(folder, **keys):
    """Write daybreak.yaml into the folder, and load it."""
    path = folder / "daybreak.yaml"
    path.write_text(yaml.safe_dump({"name": "test", **keys}, sort_keys=False))
    return load_config(path)


def daybreak(*arguments, status=0):
    """Run the command as a user would."""
    finished = subprocess.run(
        [sys.executable, "-m", "daybreak", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert finished.returncode == status, finished.stderr
    return finished


def daybreak_json(*arguments, status=0):
    return json.loads(daybreak(*arguments, "--json", status=status).stdout)


class InlineCluster(Cluster):
    """Runs the same tasks in this process, for tests that are about the tasks and have many cases. It has no SQL."""

    slots = 2

    def __init__(self):
        super().__init__(SparkConfig())

    def map(self, task, items):
        return [task(item) for item in items]

    def total(self, task, items, add):
        return reduce(add, map(task, items))

    def shuffle(self, scatter, gather, items, keys):
        groups = defaultdict(list)
        for item in reversed(items):  # Spark promises no order
            for key, piece in scatter(item):
                groups[key].append(piece)
        return [gather(key, groups[key]) for key in sorted(groups)]
