"""Offsets: the logits that coordinate descent takes as they are, from a column or from a network."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from daybreak.config.gdmix import GdmixSettings
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.features.schema import Input, Schema
from daybreak.loading.batch import Batch
from daybreak.models.base import NetworkKind
from daybreak.models.gdmix.design import Floats
from daybreak.tasks.task import is_lone_binary
from daybreak.training import checkpoint
from daybreak.training.job import Job, RankResult
from daybreak.training.learner import NetworkLearner

NETWORK_PIECES = 16
"""Of a block. All ranks look up embeddings equally often."""

Offsets = Callable[[Batch], Floats]


def offset_logits(
    job: Job, model: GdmixSettings, work: Assignment, network: NetworkKind | None
) -> tuple[Offsets, Report | None]:
    """Make the function that gives a batch's offsets. A network is trained first, and its report returned too."""
    schema = job.inputs()
    logits, report = _network(network, job, work, schema) if network else (_column(model.fixed.offset, schema), None)
    sampling = math.log(job.train.negative_rate) if is_lone_binary(job.tasks) else 0.0
    return lambda batch: logits(batch) - sampling, report


def _column(name: str | None, schema: Schema) -> Offsets:
    places = [at for at, each in enumerate(schema.dense) if each.name == name]
    return lambda batch: np.nansum(batch.dense[:, places], axis=1, dtype=np.float64)


def _network(kind: NetworkKind, job: Job, work: Assignment, schema: Schema) -> tuple[Offsets, Report]:
    learner, (task,) = NetworkLearner(kind.build, job, work), job.tasks
    report = learner.train()
    if best := RankResult.of(report).position.best_checkpoint:
        checkpoint.load(learner.state, job.run / best)
    dense, single, bags = (
        places_of(learner.state.schema, among) for among in (schema.numbers, schema.single, schema.bags)
    )

    def logits(batch: Batch) -> Floats:
        own = batch._replace(dense=batch.dense[:, dense], ids=batch.ids[:, single])
        own = own._replace(bags=tuple(batch.bags[at] for at in bags))
        ends = pairwise(np.linspace(0, batch.size, NETWORK_PIECES + 1).astype(int))
        pieces = [learner.stepper.logits(own.rows(*piece))[task.name] for piece in ends]
        return task.scale * np.concatenate(pieces, dtype=np.float64)

    return logits, report


def places_of(part: Schema, among: list[Input]) -> list[int]:
    names = {element.name for each in part.inputs for element in each.elements}
    return [at for at, each in enumerate(among) if each.name in names]
