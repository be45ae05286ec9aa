"""What each rank of a training job runs."""

import tensorflow as tf

from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.export.saved_model import export_model
from daybreak.models.gdmix.descent import Descent
from daybreak.models.source import look_first_in
from daybreak.training.job import Job, RankResult
from daybreak.training.learner import NetworkLearner


def train_rank(work: Assignment) -> Report:
    job = _job(work)
    report = Descent(job, work).train() if job.model.kind == "gdmix" else NetworkLearner(job, work).train()
    if not job.may_export or work.peers.rank or tf.config.get_visible_devices("GPU"):
        return report
    work.tell(report.model_copy(update={"state": "saving"}))
    job.complete_output(RankResult.of(report).position)
    export_model(job.output, job.model, job.origins)
    return RankResult(has_exported=True).added_to(report)


def export_rank(work: Assignment) -> Report:
    job = _job(work)
    work.tell(Report(rank=0, state="saving"))
    export_model(job.output, job.model, job.origins)
    return Report(rank=0, state="done")


def _job(work: Assignment) -> Job:
    job = Job.model_validate(work.document)
    look_first_in(job.code_folder)
    return job
