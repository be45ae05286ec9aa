"""How often the second look undoes a model of known quality. Run as `python -m benchmarks.second_look`.

The scores are simulated, as in `benchmarks.gate`; the gate, the second look's metrics and its decision are the
pipeline's own. A day has 250,000 rows, of which 0.5% are positive. A model passes its loss on to its descendants.
"""

import argparse
import math
import tempfile
from datetime import date, timedelta
from statistics import NormalDist

import numpy as np
from scipy.special import expit

from benchmarks.gate import CHAMPION_AUC, World
from daybreak.config.checks import CheckConfig
from daybreak.config.gate import GateConfig
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.gate import judge
from daybreak.evaluation.second_look import PREDECESSORS, bad_champion
from daybreak.evaluation.segments import Scores
from daybreak.evaluation.unseen_days import MOST_SCORED, looks_of
from daybreak.registry.pointer import Event, Pointer
from daybreak.spark import InlineCluster
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate

ROWS, RATE, CORRELATION, LOSS = 250_000, 0.005, 0.9, 0.01


class Champions:
    """A succession, with each model's true AUC."""

    def __init__(self, random):
        self._random, self._day, self._looks = random, date(2026, 1, 1), []
        self.pointer, self._aucs = Pointer(), {}
        for _ in range(PREDECESSORS):
            self.promote(CHAMPION_AUC)

    def promote(self, auc, undoes=()):
        self._day += timedelta(1)
        self._aucs[name := str(self._day)] = auc
        self.pointer = self.pointer.after(Event(action="promote", version=name, undoes=undoes, by="benchmark"))
        return name

    def run_a_day(self):
        """Take the second look, and promote a model as good as its parent. Returns the champions that it undoes."""
        line = self.pointer.line_to(self.pointer.champion, PREDECESSORS)
        self._looks = [*self._looks[-20:], *looks_of(self._day + timedelta(1), self._scores(line))]
        blame = bad_champion(line, self._looks, CheckConfig().max_champion_loss)
        kept = line.index(blame.version) if blame else len(line)
        self.promote(self._aucs[line[kept - 1]], undoes=tuple(line[kept:]))
        return line[kept:]

    def _scores(self, line):
        """Score every positive, and the sample of negatives that the pipeline would draw."""
        positives = self._random.binomial(ROWS, RATE)
        labels = np.repeat([1, 0], [positives, MOST_SCORED])
        weights, noise, scores = np.where(labels, 1, (ROWS - positives) / MOST_SCORED), self._noise(labels), {}
        for name in line:
            noise = CORRELATION * noise + math.sqrt(1 - CORRELATION**2) * self._noise(labels)
            gap = math.sqrt(2) * NormalDist().inv_cdf(self._aucs[name])
            logits = math.log(RATE / (1 - RATE)) + gap * (noise + gap * (labels - 0.5))
            scores[name] = Scores(labels, weights, expit(logits).astype(np.float32))
        return scores

    def _noise(self, labels):
        return self._random.normal(size=len(labels))


def passes_the_gate(random, file):
    write_table(file, World(RATE, CORRELATION, LOSS).holdout(random), compression=None, use_dictionary=False)
    found, _ = evaluate(InlineCluster(), [file], ["candidate", "champion"], GateConfig())
    return judge(found, GateConfig()).decision == "passed"


def days_to_undo(random):
    """Promote a worse model, and count the runs until it leaves the ancestry. None if it is there after three."""
    champions = Champions(random)
    worse = champions.promote(CHAMPION_AUC - LOSS)
    return next((number for number in (1, 2, 3) if worse in champions.run_a_day()), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worse", type=int, default=300, help="worse models to try")
    parser.add_argument("--sound", type=int, default=2000, help="sound models to try")
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory(prefix="daybreak-look-") as folder:
        passed = sum(passes_the_gate(random, locate(folder) / "scores.parquet") for _ in range(arguments.worse))
    undone = [days_to_undo(random) for _ in range(passed)]
    print(f"Of {arguments.worse} models that are worse by {LOSS} AUC, {passed} pass the gate. Still in the ancestry:")
    for days in (1, 2, 3):
        left = sum(each is None or each > days for each in undone)
        print(f"  after day {days}: {left} ({left / arguments.worse:.1%})", flush=True)
    champions = Champions(random)
    lost = sum(len(champions.run_a_day()) for _ in range(arguments.sound))
    print(f"Of {arguments.sound} sound models, {lost} are undone ({lost / arguments.sound:.2%}).")


if __name__ == "__main__":
    main()
