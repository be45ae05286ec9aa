"""The program that `horovodrun` starts for each rank. Its argument is a folder that the launcher has filled."""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import psutil

from daybreak.errors import DaybreakError, PermanentError
from daybreak.training.job import Job, Report

JOB_FILE, ENVIRONMENT_FILE = "job.json", "environment.json"


def main(folder: Path, launcher_pid: int) -> None:
    threading.Thread(target=_exit_with, args=(psutil.Process(launcher_pid),), daemon=True).start()
    for name, value in json.loads((folder / ENVIRONMENT_FILE).read_text()).items():
        os.environ.setdefault(name, value)
    latest = Report(rank=int(os.environ["HOROVOD_RANK"]), state="started", pid=os.getpid())

    def tell(report: Report) -> None:
        nonlocal latest
        latest = report
        report.send()

    tell(latest)
    try:
        if (folder / JOB_FILE).exists():
            _train(Job.model_validate_json((folder / JOB_FILE).read_text()), tell)
        else:
            _count_ranks(tell)
    except Exception as error:
        tell(latest.model_copy(update=_failure(error)))
        os._exit(1)  # a normal exit would wait for the other ranks
    os._exit(0)  # unloading TensorFlow takes a second


def _train(job: Job, tell: Callable[[Report], None]) -> None:
    from daybreak.training.collectives import Ranks
    from daybreak.training.loop import Trainer

    ranks = Ranks()
    trainer = Trainer(job)
    result = trainer.train(ranks, ranks.rank, ranks.size, tell)
    ranks.close()
    if ranks.rank == 0:
        tell(result.model_copy(update={"state": "saving"}))
        trainer.save()
    tell(result)


def _count_ranks(tell: Callable[[Report], None]) -> None:
    import tensorflow as tf

    from daybreak.training.collectives import Ranks

    ranks = Ranks()
    count = int(ranks.total(tf.constant(1), "count"))
    ranks.close()
    tell(Report(rank=ranks.rank, state="done", rows=count))


def _failure(error: Exception) -> dict[str, object]:
    is_ours = isinstance(error, DaybreakError)
    return {
        "state": "failed",
        "error": str(error) if is_ours else "".join(traceback.format_exception(error))[-3000:],
        "is_permanent": isinstance(error, PermanentError),
        "is_secondary": not is_ours and any(word in str(error) for word in ("Horovod", "gloo")),
    }


def _exit_with(launcher: psutil.Process) -> None:
    """Ranks are in process groups of their own, so no signal that ends the launcher reaches them."""
    try:
        while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
