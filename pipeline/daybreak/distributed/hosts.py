"""The hosts of a job, and starting a supervisor on each.

Run as a program, it prints the number of this host's GPUs that TensorFlow can use.
"""

import os
import re
import select
import shlex
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired, run

import psutil

from daybreak.config.training import TrainConfig
from daybreak.distributed.hardware import has_gpu
from daybreak.distributed.host_supervisor import READY
from daybreak.errors import PermanentError, TransientError
from daybreak.storage.uris import locate

SILENCE_SECONDS = 60
PUBLIC_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "SSH_AUTH_SOCK")
"""These may stand on a command line."""
_HOSTFILE_LINE = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.-]*)(?:\s+slots=|:)([1-9][0-9]*)")


def ranks_by_host(config: TrainConfig) -> dict[str, int]:
    """Deal the ranks out to the hosts, which are filled in order.

    With `workers: auto` a host takes one for each of its GPUs, or one if it has none, within its slots and the lanes.
    """
    most = config.lanes if config.workers == "auto" else config.workers
    listed = _hostfile(config.hostfile) if config.hostfile else config.hosts or [f"localhost:{most}"]
    ranks: dict[str, int] = {}
    for name, slots in (host.split(":") for host in listed):
        if count := min(int(slots), most - sum(ranks.values())):
            ranks[name] = ranks.get(name, 0) + count
            if config.workers == "auto" and ranks[name] > 1:
                ranks[name] = min(ranks[name], usable_gpus(name, config) or 1)
    if config.workers == "auto" and not ranks:
        raise PermanentError(f"train.hostfile: {config.hostfile} names no host. Add lines such as `name slots=4`.")
    if config.workers != "auto" and (slots_found := sum(ranks.values())) < config.workers:
        raise PermanentError(f"train.workers is {config.workers}, and the hosts have {slots_found} slots. Lower it.")
    return ranks


def usable_gpus(host: str, config: TrainConfig) -> int:
    """Count the GPUs that ranks would find on a host. The answer is kept while the environment stays the same."""
    if config.device == "cpu" or (is_local(host) and not has_gpu()):
        return 0
    names = [*PUBLIC_VARIABLES, *["CUDA_VISIBLE_DEVICES"] * is_local(host)]
    variables = (f"{name}={os.environ[name]}" for name in names if name in os.environ)
    command = ["env", *variables, sys.executable, "-m", "daybreak.distributed.hosts"]
    return _answer(host, tuple(_on(host, config, command)), config.start_timeout_seconds)


def is_local(host: str) -> bool:
    """Tell whether a host is this machine, as Horovod decides it."""
    own = {each.address for found in psutil.net_if_addrs().values() for each in found if each.family == socket.AF_INET}
    with suppress(OSError):
        return socket.gethostbyname(host) in own
    return False


def address_of(interface: str) -> str:
    for each in psutil.net_if_addrs().get(interface, []):
        if each.family == socket.AF_INET:
            return each.address
    raise PermanentError(f"This host has no IPv4 interface {interface!r}. Correct train.network_interface.")


@contextmanager
def supervisor_on(host: str, config: TrainConfig, name: str, orders: str) -> Iterator[None]:
    silence = SILENCE_SECONDS if not is_local(host) else 10**8  # here, the pipe's end tells of the launcher's
    command = [sys.executable, "-m", "daybreak.distributed.host_supervisor", name, host, str(silence)]
    process, ended = (
        Popen(_on(host, config, command), stdin=PIPE, stdout=PIPE, stderr=STDOUT, bufsize=0, start_new_session=True),
        threading.Event(),
    )
    feeder = threading.Thread(target=_feed, args=(process, orders, ended), daemon=True)
    feeder.start()
    try:
        _await_ready(process, host, config.start_timeout_seconds)
        yield
    finally:
        ended.set()
        with suppress(TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()


def _on(host: str, config: TrainConfig, command: list[str]) -> list[str]:
    """Make a command run on a host."""
    if is_local(host):
        return command
    port, identity = (["-p", str(config.ssh_port)] if config.ssh_port else []), config.ssh_identity_file
    options = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=30", *port, *(["-i", identity] if identity else [])]
    return ["ssh", *options, host, shlex.join(command)]


@cache
def _answer(host: str, command: tuple[str, ...], seconds: float) -> int:
    """Run a command that ends by printing a number."""
    try:
        finished = run(command, stdin=DEVNULL, capture_output=True, timeout=seconds, check=False)
    except TimeoutExpired:
        raise _cannot_start(host, b"") from None
    if finished.returncode:
        raise _cannot_start(host, finished.stderr[-2000:])
    return int(finished.stdout.split()[-1])


def _cannot_start(host: str, said: bytes) -> TransientError:
    return TransientError(
        f"Cannot start on {host}: {said.decode(errors='replace').strip() or 'it does not answer'}. It must be "
        f"in ssh's known hosts, take this user's key, and have Daybreak in {sys.executable}."
    )


def _feed(process: "Popen[bytes]", orders: str, ended: threading.Event) -> None:
    assert process.stdin
    with suppress(OSError), process.stdin as pipe:
        unsent = memoryview(f"{orders}\n".encode())
        while unsent:
            unsent = unsent[pipe.write(unsent) :]
        while not ended.wait(1):
            pipe.write(b"\n")


def _await_ready(process: "Popen[bytes]", host: str, seconds: float) -> None:
    assert process.stdout
    said = b""
    while READY.encode() not in said:
        if not select.select([process.stdout], [], [], seconds)[0] or not (more := process.stdout.read(4096)):
            raise _cannot_start(host, said)
        said += more


def _hostfile(path: str) -> list[str]:
    try:
        lines = [line.partition("#")[0].strip() for line in locate(path).read().decode("utf-8-sig").splitlines()]
    except (FileNotFoundError, UnicodeDecodeError) as error:
        raise PermanentError(f"train.hostfile: {path} is absent, or is not text in UTF-8.") from error
    for number, line in enumerate(lines, 1):
        if line and not _HOSTFILE_LINE.fullmatch(line):
            raise PermanentError(f"{path}, line {number} is {line!r:.60}. Write it as `name slots=4`.")
    return [_HOSTFILE_LINE.sub(r"\1:\2", line) for line in lines if line]


def _own_gpus() -> int:
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


if __name__ == "__main__":
    print(_own_gpus() if has_gpu() else 0)
