"""Run a job under `horovodrun`, and watch it: nothing hangs, nothing lingers, and a failed rank is named."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from subprocess import DEVNULL, PIPE, STDOUT
from typing import NamedTuple

import psutil

from daybreak import progress
from daybreak.config.training import TrainConfig
from daybreak.distributed.hardware import Hardware, hardware_of, has_gpu
from daybreak.distributed.horovod_build import ensure_horovod
from daybreak.distributed.host_supervisor import folder_for
from daybreak.distributed.hosts import PUBLIC_VARIABLES, address_of, is_local, ranks_by_host, supervisor_on
from daybreak.distributed.rank import post_job, run_here
from daybreak.distributed.rank_progress import PULSE_MARK, REPORT_MARK, RankProgress, Report
from daybreak.storage.artifacts import unique_name
from daybreak.storage.aws_variables import for_another_host

STANDBY_MEMORY_MB = 1500
"""A rank that has used more is not kept for another job. TensorFlow never gives all of a model's memory back."""
_RANK_PROGRAM = "daybreak.distributed.rank"
_LEAVING_SECONDS = 2
_SENT_TO_OTHER_HOSTS = ("AWS_", "HOROVOD_", "NCCL_", "NO_GCE_CHECK", "TF_")
HUGE_PAGES = "glibc.malloc.hugetlb=1"
"""Rows are fetched from all over large tables, which is faster where memory has fewer, larger pages."""
_PRINTED = "[0]<stdout>:"
"""How horovodrun marks what the user's code prints on rank 0."""
_IN_THIS_PROCESS = ContextVar("ranks_in_this_process", default=False)
_STANDBY: "ContextVar[_Standby | None]" = ContextVar("standby", default=None)
Lines = queue.Queue[str | None]


def launch_ranks(
    task: str, document: object, config: TrainConfig, steps: int, variables: Mapping[str, str] = {}
) -> list[Report]:
    """Run a job on its ranks, and return their reports.

    Each rank calls the function at the path `task` with a `rank.Assignment`. With no steps there is no bar.
    """
    ranks = rank_count(config)
    if config.workers == "auto" and ranks == config.lanes > 1:
        progress.say(f"train.lanes allows {ranks} ranks. For more GPUs, raise it to a multiple of their number.")
    title = f"train on {ranks} rank{'s' * (ranks > 1)}"
    with progress.bar(title, steps) if steps else nullcontext(_no_bar) as advance:
        return _run(task, document, config, advance, variables)


def rank_count(config: TrainConfig) -> int:
    """Count the ranks that a job would have. For `workers: auto`, that means asking its hosts."""
    if config.workers != "auto":
        return config.workers
    return 1 if _IN_THIS_PROCESS.get() else sum(ranks_by_host(config).values())


def hardware_in(reports: list[Report], config: TrainConfig) -> Hardware:
    """Say what a finished job ran on."""
    return hardware_of([report.device for report in reports if report.device], config.device)


def launch_alone(task: str, document: object, config: TrainConfig) -> None:
    """Call the function at the path `task` in one process on this host's CPU, which has all its memory to itself."""
    config = config.model_copy(update={"workers": 1, "hosts": (), "hostfile": None, "device": "cpu"})
    _run(task, document, config, _no_bar, is_export=True)


@contextmanager
def ranks_in_this_process() -> Iterator[None]:
    """Run each job in the block as a single rank in this process.

    It learns the same, and spares a replay many starts.
    """
    token = _IN_THIS_PROCESS.set(True)
    try:
        yield
    finally:
        _IN_THIS_PROCESS.reset(token)


@contextmanager
def keeping_rank() -> Iterator[None]:
    """Let a rank that `start_ahead` starts wait for the block's jobs, and end it with the outermost such block."""
    if _STANDBY.get():
        yield
        return
    with closing(_Standby()) as standby:
        token = _STANDBY.set(standby)
        try:
            yield
        finally:
            _STANDBY.reset(token)


def start_ahead(config: TrainConfig, module: str, is_reusable: bool) -> None:
    """Have a rank import TensorFlow and `module` while its job is being prepared, if the job is of one local CPU rank.

    It does nothing outside `keeping_rank`. A rank that `is_reusable` stays after its job, for the next.
    """
    if (standby := _STANDBY.get()) and not _IN_THIS_PROCESS.get() and _can_stand_by(config):
        standby.start(config, module, is_reusable)


def try_ranks(config: TrainConfig) -> tuple[int, Hardware]:
    """Start ranks that only add up a one from each. Returns the sum, and what they ran on."""
    with progress.silenced():
        reports = _run("daybreak.distributed.rank:count_ranks", None, config, _no_bar)
    return min(report.rows for report in reports), hardware_in(reports, config)


def _no_bar(_done: int, _note: str) -> None:
    pass


def _run(
    task: str,
    document: object,
    config: TrainConfig,
    advance: progress.Advance,
    variables: Mapping[str, str] = {},
    is_export: bool = False,
) -> list[Report]:
    if _IN_THIS_PROCESS.get():
        return [run_here(task, document)]
    hosts, job = ranks_by_host(config), {"task": task, "document": document}
    ranks = RankProgress(config, [host for host, count in hosts.items() for _ in range(count)], is_export)
    standby = _STANDBY.get()
    if standby and standby.is_waiting() and not is_export and not variables and _can_stand_by(config):
        return standby.run(job, ranks, advance)
    with _started(config, hosts, {"job": job}, variables, is_export) as started:
        return _follow(started.lines, ranks, advance)


class _Started(NamedTuple):
    name: str
    process: psutil.Popen
    lines: Lines
    """Its output, with None at the end."""


@contextmanager
def _started(
    config: TrainConfig,
    hosts: dict[str, int],
    orders: dict[str, object],
    variables: Mapping[str, str] = {},
    is_export: bool = False,
) -> Iterator[_Started]:
    """Start a supervisor on each host, and then the ranks. None of them outlasts the block."""
    name = unique_name()
    orders = orders | {"device": config.device, "cache": config.cache and f"{config.cache}/{name}"}
    command = [*([] if is_export else _horovodrun(config, hosts)), sys.executable, "-m", _RANK_PROGRAM, name]
    # The supervisors end first, and the ranks with them, so that horovodrun can tidy up and leave by itself.
    with ExitStack() as launcher, ExitStack() as supervisors:
        for host in hosts:
            sent = {
                key: value
                for key, value in os.environ.items()
                if is_local(host) or key.startswith(_SENT_TO_OTHER_HOSTS)
            }
            sent = sent if is_local(host) else for_another_host(sent)
            supervisors.enter_context(
                supervisor_on(host, config, name, json.dumps(orders | {"environment": {**sent, **variables}}))
            )
        environment = _environment(config, hosts, {**os.environ, **variables})
        yield _Started(name, *launcher.enter_context(_running(command, environment)))


def _can_stand_by(config: TrainConfig) -> bool:
    """Tell whether a job is one rank on this host's CPU. Waiting, it holds no GPU and no other host, and is idle."""
    is_plain = not (config.hosts or config.hostfile or config.cache) and config.workers in (1, "auto")
    return is_plain and (config.device == "cpu" or (config.device == "auto" and not has_gpu()))


class _Standby:
    """A rank under `horovodrun` that is started before its job is known, and may stay for more."""

    def __init__(self) -> None:
        self._stack, self._is_reusable = ExitStack(), False
        self._rank: _Started | None = None

    def is_waiting(self) -> bool:
        return self._rank is not None and self._rank.process.poll() is None

    def start(self, config: TrainConfig, module: str, is_reusable: bool) -> None:
        self._is_reusable = is_reusable
        if not self.is_waiting():
            self.close()
            self._rank = self._stack.enter_context(_started(config, {"localhost": 1}, {"awaits": module}))

    def run(self, job: dict[str, object], ranks: RankProgress, advance: progress.Advance) -> list[Report]:
        assert self._rank
        stays = False
        try:
            post_job(folder_for(self._rank.name, "localhost"), job)
            reports = _follow(self._rank.lines, ranks, advance)
            stays = self._is_reusable and reports[0].peak_memory_mb <= STANDBY_MEMORY_MB
            return reports
        finally:
            if not stays:
                self.close()

    def close(self) -> None:
        self._rank = None
        self._stack.close()


def _horovodrun(config: TrainConfig, hosts: dict[str, int]) -> list[str]:
    options = {
        "-np": sum(hosts.values()),
        "--hosts": ",".join(f"{host}:{count}" for host, count in hosts.items()),
        "--start-timeout": round(config.start_timeout_seconds) + 30,
        "--ssh-port": config.ssh_port,
        "--ssh-identity-file": config.ssh_identity_file,
        "--network-interface": None if all(map(is_local, hosts)) else config.network_interface,
    }
    given = [text for option, value in options.items() if value for text in (option, str(value))]
    return [str(ensure_horovod()), "--gloo", "--disable-cache", *given]


def _environment(config: TrainConfig, hosts: dict[str, int], variables: Mapping[str, str]) -> dict[str, str]:
    """Make the ranks' variables. Our deadlines come before Horovod's, as only we can say which rank is late."""
    longest = max(config.start_timeout_seconds, config.timeout_seconds, config.save_timeout_seconds)
    address = address_of(config.network_interface) if config.network_interface else ""
    return {name: variables[name] for name in PUBLIC_VARIABLES if name in variables} | {
        "HOROVOD_RENDEZVOUS_BIND": "127.0.0.1" if all(map(is_local, hosts)) else address,
        "HOROVOD_GLOO_TIMEOUT_SECONDS": str(round(longest) + 30),
        "HOROVOD_STALL_CHECK_DISABLE": "1",
        "GLIBC_TUNABLES": variables.get("GLIBC_TUNABLES", HUGE_PAGES),
    }


def _follow(lines: Lines, ranks: RankProgress, advance: progress.Advance) -> list[Report]:
    """Show a job's progress until it ends, and return its ranks' last reports."""
    heard = time.monotonic()
    while time.monotonic() < heard + ranks.patience_seconds or not lines.empty():
        try:
            line = lines.get(timeout=0.5)
        except queue.Empty:
            continue
        if line is None:
            return ranks.results()
        if report := ranks.read(line):
            heard = time.monotonic()
            if report.state == "starting" and report.device and (hardware := ranks.hardware()):
                progress.say("\n".join([str(hardware), *hardware.warnings]))
            if report.rank == 0 and report.note and report.state != "failed":
                progress.say(report.note)
            if report.rank == 0 and report.loss is not None and report.state in ("step", "done"):
                speed = f", {ranks.rows_per_second:,.0f} rows/s" if ranks.rows_per_second else ""
                advance(report.step, f"loss {report.loss:.4f}{speed}")
            if ranks.are_done:
                return ranks.results()
        elif line.startswith(_PRINTED) and REPORT_MARK not in line and PULSE_MARK not in line:
            progress.say(line.removeprefix(_PRINTED).rstrip())
    raise ranks.stalled()


@contextmanager
def _running(command: list[str], environment: dict[str, str]) -> Iterator[tuple[psutil.Popen, Lines]]:
    """Start a command, and yield it with its output. After the block it has a moment to end, and is then killed."""
    lines = Lines()
    process = psutil.Popen(command, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, errors="replace")

    def forward() -> None:
        with process.stdout as output:
            for line in output:
                lines.put(line)
        lines.put(None)

    (reader := threading.Thread(target=forward, daemon=True)).start()
    try:
        yield process, lines
    finally:
        reader.join(_LEAVING_SECONDS)
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()
