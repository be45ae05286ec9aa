"""How often the default gate passes a candidate of known quality. Run as `python -m benchmarks.gate`.

Both models are calibrated. The champion's true AUC is 0.75; the candidate's is the same, or lower by 0.01. Each
simulated holdout goes through the pipeline's own metrics and gate.
"""

import argparse
import math
import tempfile
from collections import Counter
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from daybreak.config.gate import GateConfig
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.gate import judge
from daybreak.spark import InlineCluster
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate

ROWS, CHAMPION_AUC = 50_000, 0.75
CASES = ((0.2, 0.98), (0.2, 0.9), (0.2, 0.8), (0.026, 0.9), (0.005, 0.9))
"""The share of positives, and the correlation of the two models' logits within a class."""


@dataclass(frozen=True)
class World:
    """Within a class, a model's evidence is normal with deviation 1, and the classes' means are `gap` apart.

    Then AUC is Phi(gap / sqrt 2) exactly, and gap * evidence is the log of the likelihood ratio.
    """

    positive_rate: float
    correlation: float
    auc_loss: float

    def holdout(self, random):
        labels, shared = random.random(ROWS) < self.positive_rate, random.normal(size=ROWS)
        own = self.correlation * shared + math.sqrt(1 - self.correlation**2) * random.normal(size=ROWS)
        scores = {
            "candidate": self._scores(labels, own, CHAMPION_AUC - self.auc_loss),
            "champion": self._scores(labels, shared, CHAMPION_AUC),
        }
        return pa.table({"label": labels.astype(np.int8), "weight": np.ones(ROWS)} | scores)

    def _scores(self, labels, noise, auc):
        gap = math.sqrt(2) * NormalDist().inv_cdf(auc)
        logits = math.log(self.positive_rate / (1 - self.positive_rate)) + gap * (noise + gap * (labels - 0.5))
        return (1 / (1 + np.exp(-logits))).astype(np.float32)


def decisions(world, trials, seed=0):
    """Each trial is a new holdout. The one before stands for the champion's own, for the test of a collapse."""
    random, config, counts, before = np.random.default_rng(seed), GateConfig(), Counter(), None
    with tempfile.TemporaryDirectory(prefix="daybreak-gate-") as folder:
        file = locate(folder) / "scores.parquet"
        for _ in range(trials):
            write_table(file, world.holdout(random), compression=None, use_dictionary=False)
            found, _ = evaluate(InlineCluster(), [file], ["candidate", "champion"], config)
            counts[judge(found, config, before).decision] += 1
            before = found.model_copy(update={"candidate": found.champion})
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500, help="holdouts for each figure")
    trials = parser.parse_args().trials
    print("| Positives | Correlation | As good: passed | held | Worse by 0.01: passed | held |\n" + "|---" * 6 + "|")
    for index, (rate, correlation) in enumerate(CASES):
        found = [decisions(World(rate, correlation, loss), trials, index) for loss in (0, 0.01)]
        shares = (f"{counts[decision] / trials:.1%}" for counts in found for decision in ("passed", "held"))
        print(f"| {rate:.1%} | {correlation} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
