"""Whole runs on generated logs. The rules from day to day have many cases, so these runs stay in one process."""

import tempfile
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import yaml
from pyarrow import csv

from daybreak.cli.demo.logs import generate_days
from daybreak.config.load import load_config
from daybreak.registry.store import Registry
from daybreak.run.stages import run_day
from daybreak.serving.predict import predict
from daybreak.spark import InlineCluster
from daybreak.storage.uris import locate

FIRST = date(2026, 3, 1)
ROWS = 6000
CONFIG = {
    "name": "test",
    "source": {"path": "logs/{day}/*.csv", "timestamp": "ts"},
    "label": "click",
    "features": {
        "numeric": ["price"],
        "categorical": ["user", "item"],
        "multi_hot": [{"name": "tags", "separator": "|"}],
    },
    "model": {"embedding_dim": 8, "bottom_mlp": [8], "top_mlp": [16, 1]},
    "train": {"learning_rate": 0.02, "epochs": 1},
    # These holdouts are tiny. Tests of the comparison set their own limits.
    "gate": {"max_auc_loss": 0.03, "max_ne_loss": 0.05},
}


def day(number):
    return FIRST + timedelta(number - 1)


def logged(number, rows=ROWS):
    return next(islice(generate_days(FIRST, rows, users=50, items=30), number - 1, None))


def here(task, job):
    from daybreak.distributed import rank
    from daybreak.distributed.collectives import Peers
    from daybreak.models import ranks

    with tempfile.TemporaryDirectory() as scratch:
        return getattr(ranks, f"{task}_rank")(
            rank.Assignment(job.model_dump(), Peers(), lambda _: None, None, Path(scratch))
        )


@contextmanager
def training_in_this_process():
    with mock.patch.multiple(
        "daybreak.training.fit", launch=lambda job: [here("train", job)], launch_export=partial(here, "export")
    ):
        yield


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

    def run(self, number, *overrides, cluster=None, **options):
        with training_in_this_process():
            return run_day(self.config(*overrides), cluster or InlineCluster(), day(number), **options)

    def predictions(self, file, *overrides, version=None, number=3):
        config = self.config(*overrides)
        return predict(config.logs, Registry(config.registry_location), locate(file), version, day(number))

    def predict(self, *arguments, **options):
        return self.predictions(*arguments, **options)["score"]

    def snapshot(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.rglob("*") if path.is_file()}
