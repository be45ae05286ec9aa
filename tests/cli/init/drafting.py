"""Draft a config for generated rows, and run it."""

import csv
import io
import random
import re
from datetime import date
from pathlib import Path

from daybreak.cli.init.draft import draft_config
from daybreak.config.load import load_config
from daybreak.ingest.convert import Converter
from daybreak.spark import InlineCluster
from tests.ingest.converting import DAY, put


def rows_with(count=600, **makers):
    """Each maker takes a random generator, the row's number and its click."""
    rng = random.Random(0)
    makers = {"click": lambda r, n, click: click, "site": lambda r, n, click: r.choice("abc")} | makers
    clicks = [int(rng.random() < 0.2) for _ in range(count)]
    return [{name: make(rng, n, click) for name, make in makers.items() if make} for n, click in enumerate(clicks)]


def as_csv(rows, header=True, **options):
    text = io.StringIO()
    writer = csv.writer(text, **options)
    writer.writerows([*([list(rows[0])] if header else []), *(row.values() for row in rows)])
    return text.getvalue()


class Draft:
    """The text, saved far from the log and loaded."""

    def __init__(self, folder, uri, label=None, joins=()):
        self.text = draft_config(str(uri), label, [*map(str, joins)])
        self.config = load_config(put(folder / "elsewhere/daybreak.yaml", self.text))
        command = re.search(r"^# +daybreak run daybreak.yaml(?: --day (\S+))?$", self.text, re.MULTILINE)
        self.day = date.fromisoformat(command[1]) if command[1] else None
        features = self.config.features
        self.kinds = {entry.name: kind for kind in type(features).model_fields for entry in getattr(features, kind)}
        self.suspects = dict(re.findall(r"^ +# - (\S+)  # (.*)$", self.text, re.MULTILINE))
        self.left_out = " ".join(self.text.partition("# Left out:")[2].replace("\n#", "").split())

    def take_tasks(self):
        """Put the suggested tasks in place of the label."""
        text = re.sub(
            r"^# (tasks:|  \S+: \{label)", r"\1", re.sub(r"(?m)^label: .*", "", self.text), flags=re.MULTILINE
        )
        self.config = load_config(put(Path(self.config.uri), text))

    def convert(self, cluster=None):
        clean = Converter(self.config.logs, self.config.work_location, cluster or InlineCluster()).convert(
            self.day or DAY, strict=True
        )
        assert clean.manifest.rows.kept == clean.manifest.rows.read
        return clean


def draft(folder, content, label=None, name="log.csv"):
    return Draft(folder, put(folder / name, as_csv(content) if isinstance(content, list) else content), label)
