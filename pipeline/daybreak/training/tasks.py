"""What the pipeline asks of a rank."""

import tensorflow as tf

from daybreak.models.source import look_first_in
from daybreak.training.export import export_model
from daybreak.training.gdmix.descent import Descent
from daybreak.training.job import Job, Report
from daybreak.training.learner import NetworkLearner
from daybreak.training.rank import Assignment


def train(work: Assignment) -> Report:
    job = _job(work)
    report = Descent(job, work).train() if job.model.kind == "gdmix" else NetworkLearner(job, work).train()
    if not job.may_export or work.peers.rank or tf.config.get_visible_devices("GPU"):
        return report
    work.tell(report.model_copy(update={"state": "saving"}))
    job.complete_output(report.position)
    export_model(job.output, job.model, job.origins)
    return report.model_copy(update={"has_exported": True})


def export(work: Assignment) -> Report:
    job = _job(work)
    work.tell(Report(rank=0, state="saving"))
    export_model(job.output, job.model, job.origins)
    return Report(rank=0, state="done")


def count(work: Assignment) -> Report:
    return Report(rank=work.peers.rank, state="done", rows=int(work.peers.total(tf.constant(1), "count")))


def _job(work: Assignment) -> Job:
    job = Job.model_validate(work.document)
    look_first_in(job.code_folder)
    return job
