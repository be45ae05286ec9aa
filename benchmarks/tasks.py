"""KuaiRand's four tasks in one model, against a regression for each: python -m benchmarks.tasks --kuairand DIR

The example's model, without its history, runs day after day and is scored on the last two days. Each regression learns
all the same days at once, with the same features. Then whole days with four tasks and with one are timed in turn.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from scipy.stats import spearmanr
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from benchmarks import baselines, datasets
from benchmarks.datasets import LABEL, Dataset
from benchmarks.month import timed
from daybreak import progress
from daybreak.config.load import load_config
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.registry.store import Registry
from daybreak.run.stages import run_day
from daybreak.serving.model import load_scorer
from daybreak.spark import InlineCluster

FIRST_DAY = date(2022, 4, 25)
LABELS = {"click": LABEL, "like": "is_like", "long_view": "long_view", "watch": "play_time_ms / 1000"}


def write_config(folder: Path, data: Path, **keys: object) -> Path:
    text = (Path(__file__).parents[1] / "examples/kuairand.yaml").read_text()
    document = yaml.safe_load(text.replace("data/kuairand", str(data.resolve()))) | keys
    document["features"].pop("history", None)
    folder.mkdir()
    (path := folder / "daybreak.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return path


def run_days(config: Path, numbers: range) -> str:
    """Run these days, counted from the first, and return the last one's version."""
    with ranks_in_this_process():
        results = [run_day(load_config(config), InlineCluster(), FIRST_DAY + timedelta(each)) for each in numbers]
    print("Runs:", *(result.status for result in results), flush=True)
    return results[-1].version


def compare(folder: Path, source: Path, last: date) -> None:
    """With a holdout of one day, the run of the first day that is scored has learnt all days before it."""
    data = datasets.kuairand(source, count := (last - FIRST_DAY).days + 1)
    config = write_config(folder, source, holdout={"days": 1})
    version, registry = run_days(config, range(1, count - 1)), Registry(load_config(config).registry_location)
    rows = pa.Table.from_pandas(data.test[[*data.ids, *data.numbers]], preserve_index=False)
    found = load_scorer(registry, registry.version(version)).predict(rows)
    for task, label in LABELS.items():
        alone = replace(data, days=[day.assign(**{LABEL: day.eval(label)}) for day in data.days])
        for title, scores in ({"four tasks": found[task]} | regressions(alone, task)).items():
            print(f"{task:10} {title:20}", describe(data.test.eval(label), scores, task), flush=True)


def regressions(data: Dataset, task: str) -> dict[str, np.ndarray]:
    if task != "watch":
        return {"logistic regression": baselines.regression(data)}
    return {
        f"{name} regression": baselines.amount_regression(data, name == "Poisson") for name in ("linear", "Poisson")
    }


def describe(labels: pd.Series, scores: np.ndarray, task: str) -> str:
    if task == "watch":
        found = {"RMSE": root_mean_squared_error(labels, scores), "Spearman": spearmanr(labels, scores).statistic}
    else:
        found = {"AUC": roc_auc_score(labels, scores), "logloss": log_loss(labels, scores)}
    found["predicted over observed"] = scores.mean() / labels.mean()
    return "  ".join(f"{title} {value:.4f}" for title, value in found.items())


def time_days(folder: Path, source: Path, rounds: int) -> None:
    """Time `daybreak run` on the second day, from the raw file to the verdict. A label in SQL starts Spark."""
    columns = {"click": "is_click", "like": "is_like", "long_view": "long_view"}
    plain = {task: {"label": label} for task, label in columns.items()}
    plain["watch"] = {"label": "play_time_ms", "kind": "number"}
    configs = {
        "one task": write_config(folder / "one", source, tasks={}, label="is_click", score=None),
        "four tasks": write_config(folder / "four", source, tasks=plain),
        "four tasks, one in SQL": write_config(folder / "sql", source),
    }
    seconds = {title: [] for title in configs}
    for config in configs.values():
        run_days(config, range(1))
    for number in range(rounds):
        for title, config in configs.items():
            copy = shutil.copytree(config.parent, folder / f"{title}-{number}") / config.name
            seconds[title].append(timed("-m", "daybreak", "run", copy, f"--day={FIRST_DAY + timedelta(1)}")[0])
    for title, found in seconds.items():
        ratio = median(found) / median(seconds["one task"])
        print(f"A day with {title}:", *(f"{each:.1f} s," for each in found), f"{ratio:.2f} times one task's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kuairand", type=Path, required=True, help="The example's data/kuairand.")
    parser.add_argument("--last", type=date.fromisoformat, default="2022-05-05", help="The last day that is scored.")
    parser.add_argument("--rounds", type=int, default=3, help="Of timed days.")
    parser.add_argument("--only", choices=["quality", "cost"])
    options, progress.console.quiet = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "cost":
            compare(Path(scratch, "quality"), options.kuairand, options.last)
        if options.only != "quality":
            time_days(Path(scratch), options.kuairand, options.rounds)


if __name__ == "__main__":
    main()
