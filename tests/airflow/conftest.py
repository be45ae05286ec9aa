"""Airflow runs only in child processes: importing it takes over logging and writes to AIRFLOW_HOME."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import psutil
import pytest

DAGS = Path(__file__).parents[2] / "dags"
RUN_DAG = """
import json, os, runpy, sys, time
from datetime import datetime
from pathlib import Path
from airflow.models.asset import AssetEvent
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session

dag_id, options = sys.argv[1], json.loads(sys.argv[2])
found = runpy.run_path(str(next(Path(os.environ["AIRFLOW__CORE__DAGS_FOLDER"]).glob("*.py"))))
dag = next(each for each in found.values() if getattr(each, "dag_id", None) == dag_id)
dates = {key: datetime.fromisoformat(value) for key, value in options.items() if key != "run_conf"}
sleep = time.sleep  # dag.test() idles for a second before each task that it skips
time.sleep = lambda seconds: sleep(0.01 if sys._getframe(1).f_code.co_name == "test" else seconds)
run = dag.test(**({"logical_date": None} | options | dates))
with create_session() as session:
    stored = session.query(XComModel).filter_by(dag_id=dag_id, run_id=run.run_id, key="return_value")
    xcom = {each.task_id: each.value for each in stored}
    tasks = {each.task_id: [each.state, each.try_number] for each in run.get_task_instances(session=session)}
    events = session.query(AssetEvent).count()
answer({"run_id": run.run_id, "state": run.state, "asset_events": events, "tasks": tasks, "xcom": xcom})
"""
ANSWER = """
def answer(value):
    import json, os, pathlib
    pathlib.Path(os.environ["AIRFLOW_HOME"], "answer.json").write_text(json.dumps(value, default=str))
"""


def environment_for(home, dags, variables):
    ours = {"AIRFLOW_HOME": home, "AIRFLOW__CORE__DAGS_FOLDER": dags, "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    return inherited | {name: str(value) for name, value in (ours | variables).items()}


class Fork(psutil.Process):
    def __init__(self, forks, **request):
        print(json.dumps(request), file=forks.stdin, flush=True)
        super().__init__(int(forks.stdout.readline()))
        self.replies = forks.stdout

    @cached_property
    def exit_status(self):
        """It waits."""
        return int(self.replies.readline())


@dataclass
class Airflow:
    home: Path
    forks: subprocess.Popen
    dags: Path = DAGS
    started: list[Fork] = field(default_factory=list)

    @property
    def log(self):
        return (self.home / "output.log").read_text()

    def start(self, script, *arguments, **variables):
        """The script hands back a value by calling `answer`."""
        request = {"script": ANSWER + script, "arguments": list(map(str, arguments)), "is_new": not self.started}
        self.started.append(Fork(self.forks, environment=environment_for(self.home, self.dags, variables), **request))
        return self.started[-1]

    def answer(self, process):
        assert process.exit_status == 0, self.log[-5000:]
        return json.loads((self.home / "answer.json").read_text())

    def ask(self, script, *arguments, **variables):
        return self.answer(self.start(script, *arguments, **variables))

    def start_dag(self, dag_id, options, **variables):
        return self.start(RUN_DAG, dag_id, json.dumps(options), **variables)

    def run_dag(self, dag_id, options, **variables):
        """The run's state, each task's state and number of tries, and what each returned."""
        return self.answer(self.start_dag(dag_id, options, **variables))


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    """Its folder is on its path, so a config can name `notifier.FileNotifier`."""
    environment = environment_for(home := tmp_path_factory.mktemp("airflow"), DAGS, {})
    command, pipe = [sys.executable, Path(__file__).with_name("forks.py")], subprocess.PIPE
    with subprocess.Popen(command, env=environment, cwd=home, stdin=pipe, stdout=pipe, text=True) as process:
        yield process
        process.kill()


@pytest.fixture
def airflow(forks, tmp_path):
    (home := tmp_path / "airflow").mkdir()
    yield (made := Airflow(home, forks))
    for process in made.started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        assert process.exit_status is not None


@pytest.fixture(scope="session")
def ask_new_airflow():
    """In a process that has loaded nothing yet, and has no database."""

    def ask(home, script, *arguments, **variables):
        command = [sys.executable, "-c", ANSWER + script, *arguments]
        subprocess.run(command, env=environment_for(home, DAGS, variables), cwd=home, check=True)
        return json.loads((home / "answer.json").read_text())

    return ask
