"""The program that each rank runs, and the export after them. Its orders come from the keeper on its host."""

import json
import os
import resource
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from daybreak.errors import DaybreakError, PermanentError
from daybreak.training.job import Job, Report
from daybreak.training.keeper import ORDERS_FILE, folder_for, sign_in

Tell = Callable[[Report], None]


def main(folder: Path) -> None:
    sign_in(folder)
    orders = json.loads((folder / ORDERS_FILE).read_text())
    threads = str(max(1, (os.cpu_count() or 1) // int(os.environ.get("HOROVOD_LOCAL_SIZE", "1"))))
    defaults = {"TF_NUM_INTRAOP_THREADS": threads, "OMP_NUM_THREADS": threads, "TF_CPP_MIN_LOG_LEVEL": "3"}
    for name, value in (defaults | orders["environment"]).items():
        os.environ.setdefault(name, value)
    latest = Report(rank=int(os.environ.get("HOROVOD_RANK", "0")), state="starting")

    def tell(report: Report) -> None:
        nonlocal latest
        latest = report
        report.send()

    tell(latest)
    try:
        job = Job.model_validate(orders["job"]) if orders["job"] else None
        if job is None:
            result = _count_ranks()
        else:
            result = _export(job, tell) if orders["task"] == "export" else _train(job, tell, orders["cache"])
        tell(result.model_copy(update={"peak_memory_mb": _peak_memory_mb()}))
    except Exception as error:
        tell(latest.model_copy(update=_failure(error)))
        os._exit(1)  # a normal exit would wait for the other ranks
    os._exit(0)  # unloading TensorFlow takes a second


def _train(job: Job, tell: Tell, cache: str | None) -> Report:
    from daybreak.training.collectives import Ranks
    from daybreak.training.devices import pin_device
    from daybreak.training.loop import Trainer

    pin_device(job.train.device, int(os.environ["HOROVOD_LOCAL_RANK"]), int(os.environ["HOROVOD_LOCAL_SIZE"]))
    ranks = Ranks()
    result = Trainer(job, ranks, tell, Path(cache) if cache else None).train()
    ranks.close()
    return result


def _export(job: Job, tell: Tell) -> Report:
    from daybreak.training.devices import pin_device
    from daybreak.training.export import export

    pin_device("cpu", 0, 1)
    tell(Report(rank=0, state="saving"))
    export(job.output, job.origins)
    return Report(rank=0, state="done")


def _count_ranks() -> Report:
    import tensorflow as tf

    from daybreak.training.collectives import Ranks

    ranks = Ranks()
    count = int(ranks.total(tf.constant(1), "count"))
    ranks.close()
    return Report(rank=ranks.rank, state="done", rows=count)


def _peak_memory_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def _failure(error: Exception) -> dict[str, object]:
    if isinstance(error, ModuleNotFoundError) and error.name == "horovod":
        error = PermanentError("Horovod is not installed on its host. Run `daybreak setup` there.")
    is_ours = isinstance(error, DaybreakError)
    return {
        "state": "failed",
        "error": str(error) if is_ours else "".join(traceback.format_exception(error))[-3000:],
        "is_permanent": isinstance(error, PermanentError),
        "is_secondary": not is_ours and any(word in str(error) for word in ("Horovod", "gloo")),
    }


if __name__ == "__main__":
    main(folder_for(sys.argv[1], os.environ.get("HOROVOD_HOSTNAME", "localhost")))
