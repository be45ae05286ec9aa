"""Airflow takes many seconds to load. This program loads it once, and runs each script in a fork with a new database.

It reads a request from each line of stdin, and writes the fork's id and then its exit status.
"""

import gc
import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path


def load():
    from airflow import settings
    from airflow.sdk.execution_time.supervisor import in_process_api_server
    from airflow.utils.db import upgradedb

    upgradedb()
    assert in_process_api_server().app
    settings.engine.dispose()
    gc.freeze()


def run(script, arguments, environment):
    from airflow import settings

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(environment["AIRFLOW_HOME"])
    settings.DAGS_FOLDER = environment["AIRFLOW__CORE__DAGS_FOLDER"]
    sys.argv[1:] = arguments
    with Path("output.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        exec(script, {"__name__": "__main__"})
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def serve(home):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    load()
    shutil.copy(home / "airflow.db", home / "empty.db")
    for line in sys.stdin:
        request = json.loads(line)
        if request.pop("is_new"):
            for file in home.glob("airflow.db*"):
                file.unlink()
            shutil.copy(home / "empty.db", home / "airflow.db")
        if not (pid := os.fork()):
            os._exit(run(**request))
        print(pid, file=replies)
        print(os.waitpid(pid, 0)[1], file=replies)


if __name__ == "__main__":
    serve(Path(os.environ["AIRFLOW_HOME"]))
