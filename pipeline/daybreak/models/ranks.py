"""What each rank of a training job runs."""

import sys

from daybreak.distributed.devices import on_gpu
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.models.base import DistributedKind
from daybreak.models.kinds import kind_of
from daybreak.training.job import Job, RankResult


def train(work: Assignment) -> Report:
    """Learn; and on rank 0, export a model that is small enough."""
    job, kind = _open(work)
    report = kind.learn(job, work)
    if not job.may_export or work.peers.rank or on_gpu():
        return report
    work.tell(report.model_copy(update={"state": "saving"}))
    job.complete_output(RankResult.of(report).position)
    kind.export(job)
    return RankResult(has_exported=True).added_to(report)


def export(work: Assignment) -> Report:
    job, kind = _open(work)
    work.tell(Report(rank=0, state="saving"))
    kind.export(job)
    return Report(rank=0, state="done")


def _open(work: Assignment) -> tuple[Job, DistributedKind]:
    job = Job.model_validate(work.document)
    if job.code_folder and job.code_folder not in sys.path:
        sys.path.insert(0, job.code_folder)
    kind = kind_of(job.model)
    assert isinstance(kind, DistributedKind)
    return job, kind
