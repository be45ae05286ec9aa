"""Store a registry whose tables are beside its models, for later releases to open: python -m tests.promises.beside NAME

An archive is never written again. Add one whenever the format of chains changes.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.projects import with_many_visitors
from tests.runs import day

FOLDER = Path(__file__).parent / "chains"
ARCHIVES = sorted(FOLDER.glob("*.tar.xz"))


def project_in(folder):
    return with_many_visitors(folder, 3, train={}, holdout={"fraction": 0.1})


def unpacked(archive, folder):
    """The registry after two days, with the logs of three and without a workdir."""
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return project_in(folder)


def scores_of(project):
    return project.predict(project.folder / f"logs/{day(2)}/part.csv").to_pylist()[:200]


def main(name):
    from tests.promises.write import anonymous

    os.environ["DAYBREAK_USER"] = "tests"
    with tempfile.TemporaryDirectory() as scratch:
        project = project_in(Path(scratch))
        assert [project.run(number).status for number in (1, 2)] == ["promoted"] * 2
        Path(scratch, "expected.json").write_text(json.dumps(scores_of(project)))
        with tarfile.open(FOLDER / f"{name}.tar.xz", "x:xz") as archive:
            for part in ("models", "expected.json"):
                archive.add(Path(scratch, part), part, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
