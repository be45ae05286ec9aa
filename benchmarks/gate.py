"""How often the default gate passes a candidate of known quality. Run as `python -m benchmarks.gate`.

Both models are calibrated. The champion's true AUC is 0.75; the candidate's is the same, or lower by 0.01. Each
simulated holdout goes through the pipeline's own metrics and gate. `--tasks` does the same for models with several
tasks, which are independent, as that gives the most false alarms.
"""

import argparse
import math
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import product
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from daybreak.config.gate import GateConfig
from daybreak.config.tasks import TaskConfig
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.gate import judge
from daybreak.evaluation.segments import task_column
from daybreak.spark import InlineCluster
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate
from daybreak.tasks.task import tasks_of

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
    kind = "binary"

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


@dataclass(frozen=True)
class Amounts:
    """Three rows in four have 0, and the others a long tail. A model sees the logarithm of a row's mean through noise.

    The champion's view has a correlation of 0.9 with it, and the candidate's is lower by `loss`.
    """

    loss: float
    kind = "number"

    def holdout(self, random, rows=ROWS):
        hidden = random.normal(size=rows)
        labels = random.poisson(0.2 * np.exp(hidden)) * random.lognormal(-(1.5**2) / 2, 1.5, rows)
        scores = {}
        for model, share in (("candidate", 0.9 - self.loss), ("champion", 0.9)):
            seen = share * hidden + math.sqrt(1 - share**2) * random.normal(size=rows)
            scores[model] = np.float32(0.2 * np.exp(share * seen + (1 - share**2) / 2))
        return pa.table({"label": labels, "weight": np.ones(rows)} | scores)


MAINS = {"20% positives": World(0.2, 0.9, 0), "0.5% positives": World(0.005, 0.9, 0), "an amount": Amounts(0)}
SIDES = (World(0.026, 0.9, 0), Amounts(0), World(0.005, 0.9, 0)) * 2 + (World(0.2, 0.9, 0),)
LOSERS = {
    "20% positives, AUC lower by 0.01": World(0.2, 0.9, 0.01),
    "2.6% positives, AUC lower by 0.03": World(0.026, 0.9, 0.03),
    "an amount, concordance lower by 0.012": Amounts(0.05),
}
TASK_COUNTS = (1, 4, 8)


def measured(worlds, random, file):
    """Evaluate a holdout that has a task of each world."""
    tasks = tasks_of({f"t{at}": TaskConfig(label="unused", kind=world.kind) for at, world in enumerate(worlds)})
    columns = {"weight": np.ones(ROWS)}
    for task, world in zip(tasks, worlds, strict=True):
        rows = world.holdout(random)
        columns |= {task_column(name, task): rows[name] for name in ("label", "candidate", "champion")}
    write_table(file, pa.table(columns), compression=None, use_dictionary=False)
    found, _ = evaluate(InlineCluster(), [file], ["candidate", "champion"], GateConfig(), tasks=tasks)
    return list(found.by_task.values())


def stops_by_tasks(trials, seed=0):
    """Count the candidates that do not pass, by case and number of tasks. A loser takes the first side task's place."""
    random, counts = np.random.default_rng(seed), Counter()
    with tempfile.TemporaryDirectory(prefix="daybreak-gate-") as folder:
        for _ in range(trials):
            found = measured([*MAINS.values(), *LOSERS.values(), *SIDES], random, locate(folder) / "scores.parquet")
            named, sides = dict(zip([*MAINS, *LOSERS], found, strict=False)), found[-len(SIDES) :]
            models = {name: [named[name], *sides] for name in MAINS}
            models |= {name: [found[0], named[name], *sides[1:]] for name in LOSERS}
            for (name, (main, *others)), count in product(models.items(), TASK_COUNTS):
                model = main.model_copy(update={"side_tasks": tuple(others[: count - 1])})
                counts[name, count] += judge(model, GateConfig()).decision != "passed"
    return counts


def print_tasks(trials):
    counts = stops_by_tasks(trials)
    for title, cases, numbers in (
        ("As good, and stopped. The main task has", MAINS, TASK_COUNTS),
        ("Worse on one side task, and stopped", LOSERS, TASK_COUNTS[1:]),
    ):
        print(
            f"| {title} | {' | '.join(f'{count} task' + 's' * (count > 1) for count in numbers)} |\n"
            + "|---" * (len(numbers) + 1)
            + "|"
        )
        for name in cases:
            print(f"| {name} | {' | '.join(f'{counts[name, count] / trials:.1%}' for count in numbers)} |")
        print()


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
    parser.add_argument("--tasks", action="store_true", help="measure models with 1, 4 and 8 tasks instead")
    arguments = parser.parse_args()
    trials = arguments.trials
    if arguments.tasks:
        print_tasks(trials)
        return
    print("| Positives | Correlation | As good: passed | held | Worse by 0.01: passed | held |\n" + "|---" * 6 + "|")
    for index, (rate, correlation) in enumerate(CASES):
        found = [decisions(World(rate, correlation, loss), trials, index) for loss in (0, 0.01)]
        shares = (f"{counts[decision] / trials:.1%}" for counts in found for decision in ("passed", "held"))
        print(f"| {rate:.1%} | {correlation} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
