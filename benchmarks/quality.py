"""The default model against a tuned regression and LightGBM, on the same rows: python -m benchmarks.quality --help

Daybreak runs whole days, gate included. Its ranks' code runs in this process, which changes no result.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import yaml
from sklearn.metrics import roc_auc_score

from benchmarks import baselines, datasets
from benchmarks.datasets import LABEL, TRUTH, Dataset
from daybreak import progress
from daybreak.config.load import load_config
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.evaluation.metrics import Metrics
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster

FIRST_DAY = date(2026, 3, 1)


def all_datasets(seed: int, movielens: Path | None, kuairand: Path | None) -> dict[str, Callable[[], Dataset]]:
    return {
        **({"kuairand": partial(datasets.kuairand, kuairand)} if kuairand else {}),
        **({"movielens": partial(datasets.movielens, movielens, seed)} if movielens else {}),
        **{truth: partial(datasets.shop, truth, seed) for truth in ("additive", "crossed", "latent")},
        "four-tastes": partial(datasets.tastes, 4, 3000, 600, seed),
        "six-tastes": partial(datasets.tastes, 6, 4000, 1000, seed),
        "apps": partial(datasets.apps, seed),
        "ads": partial(datasets.ads, seed),
        "three-days": partial(datasets.demo_days, 3, 30_000, seed),
        "month": partial(datasets.demo_days, 30, 20_000, seed),
    }


def daybreak(data: Dataset, overrides: Sequence[str], is_daily: bool) -> Metrics:
    """Learn the days in one run, or in a run for each. The test rows are the last run's holdout."""
    features = {"numeric": data.numbers, "categorical": data.ids}
    settings = {
        "name": "quality",
        "source": {"path": "{day}.parquet"},
        "label": LABEL,
        "features": features | {"multi_hot": [{"name": name, "separator": "|"} for name in data.lists]},
        "holdout": {"days": 1},
        "train": {"window_days": len(data.days), "workers": 1},
        "check": {"min_rows": 10**9},  # the test rows are not the size of a day
    }
    days = [FIRST_DAY + timedelta(number) for number in range(len(data.days) + 1)]
    with tempfile.TemporaryDirectory() as scratch, ranks_in_this_process():
        for day, rows in zip(days, [*data.days, data.test], strict=True):
            rows[[*data.ids, *data.numbers, *data.lists, LABEL]].to_parquet(f"{scratch}/{day}.parquet", index=False)
        (path := Path(scratch, "daybreak.yaml")).write_text(yaml.safe_dump(settings))
        for day in days[1:-1] if is_daily else ():
            run_day(load_config(path, overrides), InlineCluster(), day)
        return run_day(load_config(path, overrides), InlineCluster(), days[-1], "validate").metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Data sets; by default all.")
    parser.add_argument("--movielens", type=Path, help="The folder of MovieLens-100k.")
    parser.add_argument("--kuairand", type=Path, help="The folder of KuaiRand, laid out as for its example.")
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--set", action="append", default=[], help="A config key, as model.kind=dcnv2.")
    parser.add_argument("--only", choices=["daybreak", "baselines"])
    options, progress.console.quiet = parser.parse_args(), True
    makers = all_datasets(options.seed, options.movielens, options.kuairand)
    for name in options.names or makers:
        data, found = makers[name](), {}
        if options.only != "daybreak":
            scores = {"regression": baselines.regression(data), "LightGBM": baselines.boosted_trees(data)}
            scores |= {"truth": data.test[TRUTH]} if TRUTH in data.test else {}
            found |= {title: roc_auc_score(data.test[LABEL], each) for title, each in scores.items()}
        for title in ("afresh", "daily")[: len(data.days)] if options.only != "baselines" else ():
            metrics = daybreak(data, options.set, is_daily=title == "daily")
            found |= {title: metrics.auc, f"calibration {title}": metrics.calibration}
        print(f"{name:12}", *(f"{title} {value:.4f}" for title, value in found.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
