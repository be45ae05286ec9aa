"""Random effects, all at once against one SciPy call for each entity: python -m benchmarks.entities"""

import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit

from daybreak.config.gdmix import RandomEffect
from daybreak.distributed.collectives import ArrayCollectives, Peers
from daybreak.features.schema import FIRST_ROW, Input, Schema
from daybreak.loading.batch import Batch
from daybreak.models.gdmix.coefficients import NONE, Beliefs
from daybreak.models.gdmix.coordinate import RowBlock, Spool
from daybreak.models.gdmix.descent import BLOCK_ROWS
from daybreak.models.gdmix.design import Design
from daybreak.models.gdmix.random_effect import RandomCoordinate
from daybreak.models.gdmix.solver import Targets

FEATURES, MEAN_ROWS = 5, 10


class Rows(NamedTuple):
    """In the order of their entities."""

    entities: np.ndarray
    numbers: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    def of(self, entities: slice) -> "Rows":
        return Rows(*(array[slice(*np.searchsorted(self.entities, [entities.start, entities.stop]))] for array in self))


def generated(count: int, seed: int = 0, spread: float = 1.0) -> Rows:
    random = np.random.default_rng(seed)
    entities = np.repeat(np.arange(count), random.geometric(1 / MEAN_ROWS, count))
    numbers = spread * random.standard_normal((len(entities), FEATURES), np.float32)
    truth, offsets = random.normal(0, 0.5, (count, 1 + FEATURES))[entities], random.normal(-1, 1, len(entities))
    labels = random.random(len(entities)) < expit(offsets + truth[:, 0] + (numbers * truth[:, 1:]).sum(1))
    return Rows(entities, numbers, labels.astype(np.float32), random.uniform(0.5, 2, len(entities)), offsets)


def together(rows: Rows, l2: float) -> tuple[np.ndarray, float]:
    """Each entity's objective, and the processor time of what one rank does: group shuffled rows, fit and score."""
    count, order = rows.entities[-1] + 1, np.random.default_rng(0).permutation(len(rows.labels))
    rows = Rows(*(array[order] for array in rows))
    design = Design(inputs=tuple(Input(name=str(at), kind="numeric") for at in range(FEATURES)), has_intercept=True)
    schema = Schema(inputs=(*design.inputs, Input(name="id", kind="categorical", rows=FIRST_ROW + count)))
    beliefs, collectives = Beliefs(NONE, design.width, l2, l2, 1), ArrayCollectives(Peers(), lambda: None)
    with tempfile.TemporaryDirectory() as scratch:
        shared, started = (design, schema, beliefs, collectives, Spool(Path(scratch), 1 << 30)), time.thread_time()
        coordinate = RandomCoordinate(RandomEffect(entity="id"), *shared, Targets, len(order))
        for block in np.array_split(np.arange(len(order)), 1 + len(order) // BLOCK_ROWS):
            ids, weights = FIRST_ROW + rows.entities[block, None], rows.weights[block]
            coordinate.add(
                RowBlock(Batch(rows.labels[block, None], weights, rows.numbers[block], ids, ()), weights, block)
            )
        coordinate.begin(NONE)
        coordinate.fit(rows.offsets)
        logits, found = rows.offsets + coordinate.scores(), coordinate.coefficients()
        seconds = time.thread_time() - started
    losses = rows.weights * (np.logaddexp(0, logits) - rows.labels * logits)
    penalties = np.bincount(found.keys // design.width - FIRST_ROW, l2 / 2 * found.means**2)
    return np.bincount(rows.entities, losses) + penalties, seconds


def one_by_one(rows: Rows, l2: float) -> np.ndarray:
    """With GDMix's settings, on dense rows that are already grouped."""

    def objective(point, matrix, labels, weights, offsets):
        logits = offsets + matrix @ point
        loss = weights @ (np.logaddexp(0, logits) - labels * logits) + l2 / 2 * point @ point
        return loss, matrix.T @ (weights * (expit(logits) - labels)) + l2 * point

    arrays = np.column_stack([np.ones(len(rows.labels)), rows.numbers]), rows.labels, rows.weights, rows.offsets
    spans = pairwise(np.searchsorted(rows.entities, np.arange(rows.entities[-1] + 2)))
    options = {"m": 10, "maxiter": 100, "factr": 1e-12 / np.finfo(float).eps}
    problems = ([array[start:stop] for array in arrays] for start, stop in spans)
    return np.array(
        [optimize.fmin_l_bfgs_b(objective, np.zeros(1 + FEATURES), args=each, **options)[1] for each in problems]
    )


def main() -> None:
    rows = generated(100_000)
    (ours, seconds), started = together(rows, 1.0), time.thread_time()
    theirs, slow = one_by_one(rows, 1.0), time.thread_time() - started
    print(f"100,000 entities: {seconds:.1f} s against {slow:.1f} s, {slow / seconds:.1f} times as fast")
    print(
        f"Objectives differ by {ours.sum() / theirs.sum() - 1:.1e} in all, at most {abs(ours / theirs - 1).max():.1e}"
    )
    for count in (300_000, 1_000_000):
        larger = together(generated(count), 1.0)[1]
        print(f"{count:,} entities: {larger:.1f} s, {larger / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
