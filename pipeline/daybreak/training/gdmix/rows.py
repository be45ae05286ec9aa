"""A rank's rows: those that it learns, and then those of the holdout. It keeps a few numbers for each."""

from collections.abc import Iterator

import numpy as np

from daybreak.features.schema import Schema
from daybreak.loading.shards import ShardPlan, plan_shards
from daybreak.models.gdmix.design import Floats, Numbers
from daybreak.models.gdmix.logistic import Targets
from daybreak.training.gdmix.coordinate import Block
from daybreak.training.job import Job
from daybreak.training.learner import loader_for
from daybreak.training.rank import Assignment
from daybreak.training.team import Team

BLOCK_ROWS = 1 << 16
"""For each rank."""
AUC_BINS, LARGEST_LOGIT = 1 << 18, 32


def read_blocks(job: Job, work: Assignment, schema: Schema) -> Iterator[tuple[Block, bool]]:
    """Each with whether it is of the holdout. All ranks get the same number of blocks."""
    rank, ranks, encoding = work.peers.rank, work.peers.size, job.encoding
    holdout_rows = sum(sum(file.group_rows) for file in encoding.holdout)
    for files, rows, is_held in ((encoding.files, job.shards.rows, False), (encoding.holdout, holdout_rows, True)):
        groups = [count for file in files for count in file.group_rows]
        plan = plan_shards(groups, job.train.lanes, BLOCK_ROWS * ranks, range(rows))
        batches = loader_for(job, work, plan, files, schema).batches(rank, ranks, 0) if rows else ()
        for step, batch in enumerate(batches):
            weights = batch.weights.astype(np.float64) * (not is_held)
            yield Block(batch, weights, _places(plan, plan.lanes_of(rank, ranks), step)), is_held


def _places(plan: ShardPlan, lanes: range, step: int) -> Numbers:
    rows = (np.arange(plan.taken(lane, step), plan.taken(lane, step + 1)) * plan.lanes + lane for lane in lanes)
    return np.concatenate(list(rows))


def joined(parts: list[Targets]) -> Targets:
    return Targets(*map(np.concatenate, zip(Targets(np.zeros(0), np.zeros(0)), *parts, strict=True)))


def mean_loss(team: Team, targets: Targets, logits: Floats) -> float:
    loss, weight = team.total([targets.losses(logits).sum(), targets.weights.sum()])
    return float(loss / (weight or 1))


def auc(team: Team, targets: Targets, logits: Floats) -> float | None:
    """Over all ranks' rows. Logits within 0.00025 of each other may count as tied."""
    bins = np.clip((logits / LARGEST_LOGIT + 1) / 2 * AUC_BINS, 0, AUC_BINS - 1).astype(np.int64)
    counted = np.bincount(bins + AUC_BINS * targets.labels.astype(np.int64), targets.weights, 2 * AUC_BINS)
    negatives, positives = team.total(counted).reshape(2, -1)
    pairs = negatives.sum() * positives.sum()
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs) if pairs else None
