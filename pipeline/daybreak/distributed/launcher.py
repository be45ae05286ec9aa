"""Run a job under `horovodrun`, and watch it: nothing hangs, nothing lingers, and a failed rank is named."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from subprocess import DEVNULL, PIPE, STDOUT

import psutil

from daybreak import progress
from daybreak.config.training import TrainConfig
from daybreak.distributed.hardware import Hardware, hardware_of
from daybreak.distributed.horovod_build import ensure_horovod
from daybreak.distributed.hosts import PUBLIC_VARIABLES, address_of, is_local, ranks_by_host, supervisor_on
from daybreak.distributed.rank import run_here
from daybreak.distributed.rank_progress import PULSE_MARK, REPORT_MARK, RankProgress, Report
from daybreak.storage.artifacts import unique_name
from daybreak.storage.aws_variables import for_another_host

_SENT_TO_OTHER_HOSTS = ("AWS_", "HOROVOD_", "NCCL_", "NO_GCE_CHECK", "TF_")
_HUGE_PAGES = "glibc.malloc.hugetlb=1"
"""Rows are fetched from all over large tables, which is faster where memory has fewer, larger pages."""
_PRINTED = "[0]<stdout>:"
"""How horovodrun marks what the user's code prints on rank 0."""
_IN_THIS_PROCESS = ContextVar("ranks_in_this_process", default=False)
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
    hosts, name = ranks_by_host(config), unique_name()
    ranks = RankProgress(config, [host for host, count in hosts.items() for _ in range(count)], is_export)
    cache = config.cache and f"{config.cache}/{name}"
    orders = {"task": task, "document": document, "device": config.device, "cache": cache}
    command = [
        *([] if is_export else _horovodrun(config, hosts)),
        sys.executable,
        "-m",
        "daybreak.distributed.rank",
        name,
    ]
    with ExitStack() as stack:
        for host in hosts:
            sent = {
                key: value
                for key, value in os.environ.items()
                if is_local(host) or key.startswith(_SENT_TO_OTHER_HOSTS)
            }
            sent = sent if is_local(host) else for_another_host(sent)
            stack.enter_context(
                supervisor_on(host, config, name, json.dumps(orders | {"environment": {**sent, **variables}}))
            )
        environment = _environment(config, hosts, {**os.environ, **variables})
        _follow(stack.enter_context(_running(command, environment)), ranks, advance)
    return ranks.results()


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
        "GLIBC_TUNABLES": variables.get("GLIBC_TUNABLES", _HUGE_PAGES),
    }


def _follow(lines: Lines, ranks: RankProgress, advance: progress.Advance) -> None:
    heard = time.monotonic()
    while time.monotonic() < heard + ranks.patience_seconds or not lines.empty():
        try:
            line = lines.get(timeout=0.5)
        except queue.Empty:
            continue
        if line is None:
            return
        if report := ranks.read(line):
            heard = time.monotonic()
            if report.state == "starting" and report.device and (hardware := ranks.hardware()):
                progress.say("\n".join([str(hardware), *hardware.warnings]))
            if report.rank == 0 and report.note and report.state != "failed":
                progress.say(report.note)
            if report.rank == 0 and report.loss is not None and report.state in ("step", "done"):
                speed = f", {ranks.rows_per_second:,.0f} rows/s" if ranks.rows_per_second else ""
                advance(report.step, f"loss {report.loss:.4f}{speed}")
        elif line.startswith(_PRINTED) and REPORT_MARK not in line and PULSE_MARK not in line:
            progress.say(line.removeprefix(_PRINTED).rstrip())
    raise ranks.stalled()


@contextmanager
def _running(command: list[str], environment: dict[str, str]) -> Iterator[Lines]:
    """Start a command, and yield its lines of output, with None at their end."""
    lines = Lines()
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
