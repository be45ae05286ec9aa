"""Airflow runs only in child processes: importing it takes over logging and writes to AIRFLOW_HOME."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

DAGS = Path(__file__).parents[2] / "dags"
RUN_DAG = """
import json, os, runpy, sys
from datetime import datetime
from pathlib import Path
from airflow.models.asset import AssetEvent
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session

dag_id, options = sys.argv[1], json.loads(sys.argv[2])
found = runpy.run_path(str(next(Path(os.environ["AIRFLOW__CORE__DAGS_FOLDER"]).glob("*.py"))))
dag = next(each for each in found.values() if getattr(each, "dag_id", None) == dag_id)
dates = {key: datetime.fromisoformat(value) for key, value in options.items() if key != "run_conf"}
run = dag.test(**({"logical_date": None} | options | dates))
with create_session() as session:
    stored = session.query(XComModel).filter_by(dag_id=dag_id, run_id=run.run_id, key="return_value")
    xcom = {each.task_id: each.value for each in stored}
    tasks = {each.task_id: [each.state, each.try_number] for each in run.get_task_instances(session=session)}
    events = session.query(AssetEvent).count()
answer({"state": run.state, "asset_events": events, "tasks": tasks, "xcom": xcom})
"""
ANSWER = """
def answer(value):
    import json, os, pathlib
    pathlib.Path(os.environ["AIRFLOW_HOME"], "answer.json").write_text(json.dumps(value, default=str))
"""


@dataclass
class Airflow:
    home: Path
    dags: Path = DAGS

    @property
    def log(self):
        return (self.home / "output.log").read_text()

    def start(self, script, *arguments, **variables):
        """The script hands back a value by calling `answer`."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        }
        with (self.home / "output.log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-c", ANSWER + script, *map(str, arguments)],
                env=environment | {name: str(value) for name, value in variables.items()},
                cwd=self.home,
                stdout=log,
                stderr=log,
            )

    def answer(self, process):
        try:
            assert process.wait() == 0, self.log[-5000:]
        finally:
            process.kill()
        return json.loads((self.home / "answer.json").read_text())

    def ask(self, script, *arguments, **variables):
        return self.answer(self.start(script, *arguments, **variables))

    def start_dag(self, dag_id, options, **variables):
        return self.start(RUN_DAG, dag_id, json.dumps(options), **variables)

    def run_dag(self, dag_id, options, **variables):
        """The run's state, each task's state and number of tries, and what each returned."""
        return self.answer(self.start_dag(dag_id, options, **variables))


@pytest.fixture(scope="module")
def airflow_without_database(tmp_path_factory):
    return Airflow(tmp_path_factory.mktemp("airflow"))


@pytest.fixture(scope="session")
def migrated_database(tmp_path_factory):
    template = Airflow(tmp_path_factory.mktemp("airflow"))
    template.ask("from airflow.utils.db import upgradedb; upgradedb(); answer(None)")
    return list(template.home.glob("airflow.db*"))


@pytest.fixture
def airflow(migrated_database, tmp_path):
    home = tmp_path / "airflow"
    home.mkdir()
    for file in migrated_database:
        shutil.copy(file, home)
    return Airflow(home)
