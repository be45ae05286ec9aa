"""Whole runs on generated logs. The rules from day to day have many cases, so these runs stay in one process.

A project has a small DLRM, unless it is given `model=QUICK`.
"""

from datetime import date, timedelta
from itertools import islice

import yaml
from pyarrow import csv

import tests.quick  # noqa: F401 - it adds its kind
from daybreak.cli.demo.logs import generate_days
from daybreak.config.load import load_config
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.registry.store import Registry
from daybreak.run.stages import run_day
from daybreak.serving.predict import predict
from daybreak.spark import InlineCluster
from daybreak.storage.uris import locate

FIRST = date(2026, 3, 1)
ROWS = 6000
NETWORK = {"embedding_dim": 8, "bottom_mlp": [8], "top_mlp": [16, 1]}
CONFIG = {
    "name": "test",
    "source": {"path": "logs/{day}/*.csv", "timestamp": "ts"},
    "label": "click",
    "features": {
        "numeric": ["price"],
        "categorical": ["user", "item"],
        "multi_hot": [{"name": "tags", "separator": "|"}],
    },
    "model": NETWORK,
    "train": {"workers": 2, "learning_rate": 0.02, "epochs": 1},
    # These holdouts are tiny. Tests of the comparison set their own limits.
    "gate": {"max_auc_loss": 0.03, "max_ne_loss": 0.05},
}
QUICK = {"kind": "quick"}


def day(number):
    return FIRST + timedelta(number - 1)


def logged(number, rows=ROWS):
    return next(islice(generate_days(FIRST, rows, users=50, items=30), number - 1, None))


class Project:
    """A folder with logs and a config."""

    def __init__(self, folder, days=0, **keys):
        self.folder, self.path = folder, folder / "daybreak.yaml"
        if not self.path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.path.write_text(yaml.safe_dump(CONFIG | keys, sort_keys=False))
        for number in range(1, days + 1):
            self.write(number, logged(number).rows)

    def write(self, number, rows, name="part.csv"):
        file = self.folder / f"logs/{day(number)}/{name}"
        file.parent.mkdir(parents=True, exist_ok=True)
        csv.write_csv(rows, file)
        return file

    def config(self, *overrides):
        return load_config(self.path, overrides)

    @property
    def registry(self):
        return Registry(self.config().registry_location)

    @property
    def work(self):
        return self.config().work_location

    def run(self, number, *overrides, cluster=None, **options):
        with ranks_in_this_process():
            return run_day(self.config(*overrides), cluster or InlineCluster(), day(number), **options)

    def predictions(self, file, *overrides, version=None, number=3):
        config = self.config(*overrides)
        return predict(config.logs, Registry(config.registry_location), locate(file), version, day(number))

    def predict(self, *arguments, **options):
        return self.predictions(*arguments, **options)["score"]

    def snapshot(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.rglob("*") if path.is_file()}
