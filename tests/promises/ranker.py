"""Store a registry with tasks, history and a vector, for later releases to open: python -m tests.promises.ranker NAME

An archive is never written again. Add one whenever the format of any of these changes.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from tests.runs import Project, day, logged

FOLDER = Path(__file__).parent / "rankers"
ARCHIVES = sorted(FOLDER.glob("*.tar.xz"))
KEYS = {
    "label": None,
    "tasks": {
        "click": {"label": "click"},
        "buy": {"label": "bought", "given": "click"},
        "watch": {"label": "seconds", "kind": "number"},
    },
    "score": "click + 3 * buy",
    "features": {
        "categorical": ["user", "item"],
        "vectors": ["look"],
        "history": [
            {"name": "clicked", "by": "user", "of": "item", "where": "click", "last": 5},
            {"name": "liking", "by": "user", "mean": "click", "days": 14},
            {"name": "shown", "by": "item", "days": 7},
        ],
    },
    "gate": {"min_positives": 10, "max_auc_loss": 0.1, "max_ne_loss": 0.2, "min_auc": None, "collapse_share": None},
}


def write_logs(project, number):
    rows, random = logged(number).rows, np.random.default_rng(number)
    clicks = np.asarray(rows["click"])
    columns = {
        "bought": clicks * random.integers(2, size=len(rows)),
        "seconds": clicks * random.exponential(30, len(rows)).round(),
        "look": [json.dumps(each) for each in random.normal(size=(len(rows), 3)).round(2).tolist()],
    }
    project.write(number, pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns))


def predictions_of(project):
    found = project.predictions(project.folder / f"logs/{day(3)}/part.csv")[:200]
    return {name: found[name].to_pylist() for name in ("score", *KEYS["tasks"])}


def main(name):
    """Keep the registry after two days, and the logs of those and the third."""
    from tests.promises.write import anonymous

    os.environ["DAYBREAK_USER"] = "tests"
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch), **KEYS)
        for number in (1, 2, 3):
            write_logs(project, number)
        assert [project.run(number).status for number in (1, 2)] == ["promoted"] * 2
        Path(scratch, "expected.json").write_text(json.dumps(predictions_of(project)))
        with tarfile.open(FOLDER / f"{name}.tar.xz", "x:xz") as archive:
            for part in ("daybreak.yaml", "logs", "models", "expected.json"):
                archive.add(Path(scratch, part), part, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
