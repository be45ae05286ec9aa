import subprocess
import sys

import pytest

from daybreak.config.load import load_config
from tests.runs import Project, day
from tests.support import daybreak


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "train.workerz=3"], "Did you mean 'workers'?"),
        (["--set", "label=clik"], "has no column 'clik'"),
        (["--set", "features.numeric=[prize]"], "Did you mean 'price'?"),
        (["--day", "2026-02-30"], "is not a day"),
        (["--day", "2026-04-01"], "No file matches"),
        (["--from", "2026-03-01"], "Give --day; or --from and --to"),
    ],
)
def test_a_mistake_exits_2_with_its_remedy_before_spark_starts(tmp_path, monkeypatch, arguments, words):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    finished = daybreak("run", Project(tmp_path, days=1).path, "--day", day(1), *arguments, "--json", status=2)

    assert words in finished.stderr
    assert "Traceback" not in finished.stderr
    assert finished.stdout == ""


def test_help_loads_no_heavy_library():
    code = "import sys, daybreak.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert not {"tensorflow", "pyspark", "horovod", "pyarrow"} & set(loaded)


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    project = Project(tmp_path, days=1)
    before = project.snapshot()

    assert "did not write" in daybreak("demo", tmp_path, status=2).stderr
    assert project.snapshot() == before


def test_every_example_is_a_valid_config(pytestconfig):
    paths = sorted(pytestconfig.rootpath.glob("examples/*.yaml"))

    assert [load_config(path).name for path in paths] == [path.stem for path in paths] != []
