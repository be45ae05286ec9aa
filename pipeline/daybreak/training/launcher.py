"""Run a job under `horovodrun`, and watch it: nothing hangs, nothing lingers, and a failed rank is named."""

import json
import os
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import psutil

from daybreak import progress
from daybreak.config.training import TrainConfig
from daybreak.training.horovod_build import ensure_horovod
from daybreak.training.job import Job, Report
from daybreak.training.rank import ENVIRONMENT_FILE, JOB_FILE
from daybreak.training.watch import Watch

START_SECONDS = 120
"""The least time that ranks get to start and to save, however short the timeout."""
_PUBLIC_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def launch(job: Job) -> list[Report]:
    """Each rank's last report."""
    with progress.bar(f"train on {job.train.workers} ranks", job.steps) as advance:
        return _run(job, job.train, advance)


def try_ranks(count: int) -> int:
    """Start ranks that only add up a one from each. Returns the sum."""
    return min(report.rows for report in _run(None, TrainConfig(workers=count, timeout_seconds=60), lambda *_: None))


def _run(job: Job | None, config: TrainConfig, advance: progress.Advance) -> list[Report]:
    horovodrun, watch = ensure_horovod(), Watch(config.workers)
    with tempfile.TemporaryDirectory(prefix="daybreak-job-") as folder:
        # horovodrun puts its whole environment on the ranks' command lines, so the rest goes by this private folder.
        Path(folder, ENVIRONMENT_FILE).write_text(json.dumps(_rank_settings(config) | dict(os.environ)))
        if job:
            Path(folder, JOB_FILE).write_text(job.model_dump_json())
        options = ["--gloo", "-np", str(config.workers), "--start-timeout", str(_patience(config))]
        rank = [sys.executable, "-m", "daybreak.training.rank", folder, str(os.getpid())]
        with _running([str(horovodrun), *options, *rank], _launcher_settings(config)) as lines:
            _follow(config, lines, watch, advance)
    return watch.results()


def _follow(config: TrainConfig, lines: "queue.Queue[str | None]", watch: Watch, advance: progress.Advance) -> None:
    deadline = time.monotonic() + _patience(config)
    while time.monotonic() < deadline:
        try:
            line = lines.get(timeout=1)
        except queue.Empty:
            continue
        if line is None:
            return
        if report := watch.read(line):
            deadline = time.monotonic() + (config.timeout_seconds if watch.are_all_stepping else _patience(config))
            if report.rank == 0 and report.loss is not None and report.state in ("step", "saving"):
                advance(report.step, f"loss {report.loss:.4f}")
    raise watch.stalled(config.timeout_seconds)


@contextmanager
def _running(command: list[str], environment: dict[str, str]) -> Iterator["queue.Queue[str | None]"]:
    """The command's lines of output, and None at their end."""
    lines: queue.Queue[str | None] = queue.Queue()
    process = psutil.Popen(command, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, errors="replace")

    def forward() -> None:
        with process.stdout as output:
            for line in output:
                lines.put(line)
        lines.put(None)

    threading.Thread(target=forward, daemon=True).start()
    try:
        yield lines
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def _patience(config: TrainConfig) -> int:
    return max(START_SECONDS, round(config.timeout_seconds))


def _launcher_settings(config: TrainConfig) -> dict[str, str]:
    return {name: os.environ[name] for name in _PUBLIC_VARIABLES if name in os.environ} | {
        "HOROVOD_RENDEZVOUS_BIND": "127.0.0.1",
        "HOROVOD_GLOO_TIMEOUT_SECONDS": str(2 * _patience(config)),
    }


def _rank_settings(config: TrainConfig) -> dict[str, str]:
    threads = str(max(1, (os.cpu_count() or 1) // config.workers))
    return {
        "TF_NUM_INTRAOP_THREADS": threads,
        "OMP_NUM_THREADS": threads,
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "HOROVOD_STALL_CHECK_DISABLE": "1",
    }
