"""The program that each rank runs. Its orders come from the supervisor on its host."""

import gc
import importlib
import json
import os
import pkgutil
import resource
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daybreak.cores import cores
from daybreak.distributed.hardware import Device, has_gpu
from daybreak.distributed.host_supervisor import ORDERS_FILE, end_with_supervisor, folder_for, sign_in
from daybreak.distributed.rank_progress import PULSE_MARK, PULSE_SECONDS, Report, Tell
from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.imports import import_tensorflow, never_collected
from daybreak.storage.aws_variables import on_this_host

if TYPE_CHECKING:
    from daybreak.distributed.collectives import Peers

_POSTED_FILE, _POLL_SECONDS = "posted.json", 0.02


@dataclass(frozen=True)
class Assignment:
    """What a task is given. It returns its last report."""

    document: Any
    peers: "Peers"
    tell: Tell
    cache: Path | None
    scratch: Path
    """A local folder that the supervisor removes, however the job ends."""


def main(folder: Path) -> None:
    sign_in(folder)
    orders = json.loads((folder / ORDERS_FILE).read_text())
    threads = str(max(1, cores() // int(os.environ.get("HOROVOD_LOCAL_SIZE", "1"))))
    defaults = dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"], threads)
    defaults["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if os.environ.get("HOROVOD_SIZE") == "1":  # Horovod need not look each millisecond for collectives that never come
        defaults["HOROVOD_CYCLE_TIME"] = "20"
    for name, value in (defaults | on_this_host(orders["environment"])).items():
        os.environ.setdefault(name, value)
    latest = Report(rank=int(os.environ.get("HOROVOD_RANK", "0")), state="starting")

    def tell(report: Report) -> None:
        nonlocal latest
        latest = report
        report.send()

    tell(latest)
    threading.Thread(target=_pulse, args=(latest.rank,), daemon=True).start()
    threading.Thread(target=end_with_supervisor, args=(folder,), daemon=True).start()
    try:
        _serve(orders, tell, folder)
    except Exception as error:
        tell(latest.model_copy(update=_failure(error)))
        os._exit(1)  # a normal exit would wait for the other ranks
    os._exit(0)  # unloading TensorFlow takes a second


def post_job(folder: Path, job: dict[str, object]) -> None:
    """Hand a job to the rank that waits in this folder."""
    (draft := folder / f"{_POSTED_FILE}.draft").write_text(json.dumps(job))
    draft.rename(folder / _POSTED_FILE)


def run_here(task: str, document: object) -> Report:
    """Call a task as the only rank of its job, on this process's CPU."""
    import_tensorflow()
    from daybreak.distributed.collectives import Peers

    with tempfile.TemporaryDirectory(prefix="daybreak-rank-") as scratch:
        report: Report = pkgutil.resolve_name(task)(Assignment(document, Peers(), lambda _: None, None, Path(scratch)))
    return report.model_copy(update={"device": Device(host="localhost")})


def horovod_ranks() -> "Peers":
    """Join the `horovodrun` job that this process is a rank of."""
    from daybreak.distributed.horovod_ranks import Ranks

    return Ranks()


def count_ranks(work: Assignment) -> Report:
    """Add up a one from each rank, to show that they reach each other."""
    import tensorflow as tf

    return Report(rank=work.peers.rank, state="done", rows=int(work.peers.total(tf.ones([]), "count")))


def _pulse(rank: int) -> None:
    while True:
        os.write(1, f"{PULSE_MARK}{rank}\n".encode())
        time.sleep(PULSE_SECONDS)


def _serve(orders: dict[str, Any], tell: Tell, folder: Path) -> None:
    """Do the job in the orders. Without one, do each that the launcher posts, until the supervisor ends this rank."""
    peers, device = _join(orders["device"])
    cache = Path(orders["cache"]) if orders["cache"] else None
    scratch = (cache or folder) / f"rank-{peers.rank}"
    for job in [orders["job"]] if "job" in orders else _posted_jobs(folder, orders["awaits"]):
        tell(Report(rank=peers.rank, state="starting", device=device))
        result: Report = pkgutil.resolve_name(job["task"])(Assignment(job["document"], peers, tell, cache, scratch))
        shutil.rmtree(scratch, ignore_errors=True)
        if "job" in orders:
            peers.close()
        tell(result.model_copy(update={"device": device, "peak_memory_mb": _peak_memory_mb()}))


def _join(setting: str) -> tuple["Peers", Device]:
    """Import TensorFlow, take the device that `train.device` asks for, and meet the other ranks."""
    with never_collected():
        from daybreak.distributed.collectives import Peers
        from daybreak.distributed.devices import pin_device

    local_rank, local_ranks = os.environ.get("HOROVOD_LOCAL_RANK", "0"), os.environ.get("HOROVOD_LOCAL_SIZE", "1")
    gpu = pin_device(setting, int(local_rank), int(local_ranks))
    peers = horovod_ranks() if "HOROVOD_RANK" in os.environ else Peers()
    return peers, Device(
        host=os.environ.get("HOROVOD_HOSTNAME", "localhost"),
        gpu=gpu,
        has_unusable_gpu=not gpu and setting == "auto" and has_gpu(),
        has_nccl=peers.has_nccl,
    )


def _posted_jobs(folder: Path, module: str) -> Iterator[dict[str, Any]]:
    importlib.import_module(module)
    posted = folder / _POSTED_FILE
    while True:
        while not posted.exists():
            time.sleep(_POLL_SECONDS)
        job = json.loads(posted.read_text())
        posted.unlink()
        yield job
        gc.collect()  # a model's graphs and variables are held in cycles


def _peak_memory_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def _is_tensorflows(error: Exception, name: str) -> bool:
    """Tell whether an error is of this class of TensorFlow's, without importing it."""
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and isinstance(error, getattr(tensorflow.errors, name))


def _failure(error: Exception) -> dict[str, object]:
    if isinstance(error, ModuleNotFoundError) and error.name == "horovod":
        error = PermanentError("Horovod is not installed on its host. Run `daybreak setup` there.")
    if _is_tensorflows(error, "ResourceExhaustedError"):
        said = next((line for line in str(error).splitlines() if "OOM" in line), str(error))
        error = TransientError(
            "Its device ran out of memory. Free it of other programs, lower the batch size, add ranks, or set "
            f"train.table_memory_mb to keep the largest tables off a GPU. TensorFlow says: {said.strip()[-1000:]}"
        )
    is_ours = isinstance(error, DaybreakError)
    return {
        "state": "failed",
        "error": str(error) if is_ours else "".join(traceback.format_exception(error))[-3000:],
        "is_permanent": isinstance(error, PermanentError),
        "is_secondary": _is_tensorflows(error, "UnknownError"),  # as Horovod's operations fail
    }


if __name__ == "__main__":
    main(folder_for(sys.argv[1], os.environ.get("HOROVOD_HOSTNAME", "localhost")))
