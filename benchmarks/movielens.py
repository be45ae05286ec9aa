"""GDMix on MovieLens-100k: python -m benchmarks.movielens MOVIELENS_DIR [splits|replay]

The ranks' code runs in this process, which changes no result and saves starting it some sixty times.
"""

import re
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from sklearn.metrics import roc_auc_score

from daybreak import progress
from daybreak.config.load import load_config
from daybreak.config.operations import SparkConfig
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.registry import decisions
from daybreak.registry.store import Registry
from daybreak.run.stages import run_day
from daybreak.spark import Cluster
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate

EXAMPLE = Path(__file__).parents[1] / "examples/movielens_gdmix.yaml"
SEEDS = range(1, 6)
"""The defaults were chosen on 101 to 103."""
PUBLISHED = (0.6237, 0.7058, 0.7599)
FIRST_DAY = date(2026, 1, 1)
PERIODS = 30


def configs(folder: Path, data: Path) -> tuple[Path, Path]:
    """The example as it stands, and with the recipe's settings uncommented."""
    (folder / "data").mkdir()
    (folder / "data/ml-100k").symlink_to(data.absolute())
    (defaults := folder / "defaults.yaml").write_text(EXAMPLE.read_text())
    (recipe := folder / "recipe.yaml").write_text(re.sub(r"(?m)^( +)# ", r"\1", EXAMPLE.read_text()))
    return defaults, recipe


def splits(cluster: Cluster, defaults: Path, recipe: Path) -> None:
    def aucs(path: Path, seed: int) -> list[float]:
        result = run_day(load_config(path, [f"holdout.seed={seed}"]), cluster, FIRST_DAY, "train")
        return [fit.auc for fit in result.coordinates]

    theirs, ours = (np.array([aucs(path, seed) for seed in SEEDS]) for path in (recipe, defaults))
    for title, row in (("Published", PUBLISHED), ("The recipe", theirs.mean(0)), ("Defaults", ours.mean(0))):
        print(f"{title:12}", *(f"{auc:.4f}" for auc in row))
    print("Gain by split", *(f"{gain:.4f}" for gain in ours[:, -1] - theirs[:, -1]))


def by_period(defaults: Path) -> Path:
    """The ratings in time order, cut into equal parts that stand for days."""
    folder, config = defaults.parent, yaml.safe_load(defaults.read_text())
    lines = sorted((folder / config["source"]["path"]).read_text().splitlines(), key=lambda line: int(line.split()[3]))
    for number, part in enumerate(np.array_split(lines, PERIODS)):
        (folder / f"{FIRST_DAY + timedelta(number)}.tsv").write_text("\n".join(part) + "\n")
    config["source"]["path"] = "{day}.tsv"
    config |= {"holdout": {"days": 1}, "train": {"window_days": PERIODS}}
    (path := folder / "replay.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def replay(cluster: Cluster, path: Path, *overrides: str) -> tuple[float, float]:
    """Each part is scored by the model of all before it. Returns the mean of their AUCs, and that of all together."""
    config, scored = load_config(path, overrides), []
    registry = Registry(config.registry_location)
    for day in (FIRST_DAY + timedelta(number) for number in range(1, PERIODS)):
        decisions.include(registry, day, True, "Ratings come in bursts, which the data check would stop.")
        result = run_day(config, cluster, day, "validate")
        scored.append(pa.concat_tables(read_table(locate(uri), ["label", "candidate"]) for uri in result.scores))
        if config.train.warm_start and run_day(config, cluster, day).status != "promoted":
            decisions.force(registry, registry.version(result.version), "Every run continues from the last.")
    each = [roc_auc_score(rows["label"], rows["candidate"]) for rows in (*scored, pa.concat_tables(scored))]
    return float(np.mean(each[:-1])), float(each[-1])


def main(data: str, *parts: str) -> None:
    progress.console.quiet = True
    with tempfile.TemporaryDirectory() as scratch, Cluster(SparkConfig()) as cluster, ranks_in_this_process():
        defaults, recipe = configs(Path(scratch), Path(data))
        if "splits" in parts or not parts:
            splits(cluster, defaults, recipe)
        if "replay" in parts or not parts:
            path = by_period(defaults)
            for title, overrides in (("Incremental", []), ("All history", ["train.warm_start=false", "registry=all"])):
                print(title, "mean AUC {:.4f}, pooled {:.4f}".format(*replay(cluster, path, *overrides)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
