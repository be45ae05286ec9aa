"""Default DLRM and DCNv2 against logistic regression on the same rows: python -m benchmarks.quality [MOVIELENS_DIR]"""

import sys
import tempfile
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from daybreak import progress
from daybreak.config.load import load_config
from daybreak.config.operations import SparkConfig
from daybreak.config.root import Config
from daybreak.run.planning import Run
from daybreak.run.stages import run_day
from daybreak.spark import Cluster
from daybreak.split.reading import read_range
from daybreak.storage.manifests import require_manifest

ROWS, USERS, ITEMS = 200_000, 3000, 500


def generated_rows(truth: str, seed: int) -> pd.DataFrame:
    """logit = user + item + device + price. With `crossed`, the effects of item and price depend on the device; with
    `latent`, the dot product of a user's and an item's tastes is added."""
    random = np.random.default_rng(seed)

    def population(size: int) -> tuple[np.ndarray, np.ndarray]:
        popularity = 1 / (np.arange(size) + size / 20)
        members = random.choice(size, ROWS, p=popularity / popularity.sum())
        return members, random.normal(size=(size, 3))[members]

    (user, ours), (item, theirs) = population(USERS), population(ITEMS)
    device, price = random.integers(3, size=ROWS), random.normal(size=ROWS)
    logits = -1.5 + 0.6 * ours[:, 0] + 0.8 * theirs[:, 0] + 0.2 * device - 0.4 * price
    interactions = {
        "additive": 0,
        "crossed": 0.5 * (device - 1) * (theirs[:, 1] + price),
        "latent": (ours[:, 1:] * theirs[:, 1:]).sum(axis=1),
    }
    rates = 1 / (1 + np.exp(-logits - interactions[truth]))
    return pd.DataFrame(
        {"user": user, "item": item, "device": device, "price": price, "click": random.random(ROWS) < rates}
    )


def generated(truth: str, folder: Path) -> dict[str, object]:
    generated_rows(truth, seed=1).to_csv(folder / "log.csv", index=False)
    features = {"numeric": ["price"], "categorical": ["user", "item", "device"]}
    return {"name": "generated", "source": {"path": "log.csv"}, "label": "click", "features": features}


def movielens(data: str, folder: Path) -> dict[str, object]:
    """The example's features, as a fixed data set with a random fifth held out."""
    (folder / "data").mkdir()
    (folder / "data/ml-100k").symlink_to(Path(data).absolute())
    config = yaml.safe_load((Path(__file__).parents[1] / "examples/movielens.yaml").read_text())
    del config["source"]["timestamp"], config["train"]
    return config | {"holdout": {"seed": 1}}


def regression_auc(training: pd.DataFrame, holdout: pd.DataFrame, numbers: list[str], ids: list[str]) -> float:
    scaled = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((scaled, numbers), (OneHotEncoder(handle_unknown="ignore"), ids))
    model = make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(training, training["__label"])
    return float(roc_auc_score(holdout["__label"], model.decision_function(holdout)))


def baseline(config: Config) -> float:
    work = config.work_location
    plan = require_manifest(next(work.glob("runs/*/plan.json")).location, Run)
    numbers, ids = (
        [each.name for each in kind] for kind in (plan.settings.features.numeric, plan.settings.features.categorical)
    )
    parts = (plan.split.training, plan.split.holdout([]))
    frames = (pa.concat_tables(read_range(work, each, numbers + ids) for each in part).to_pandas() for part in parts)
    return regression_auc(*frames, numbers, ids)


def main(data: str | None = None) -> None:
    progress.console.quiet = True
    sets = {f"Generated, {truth}": partial(generated, truth) for truth in ("additive", "crossed", "latent")}
    with Cluster(SparkConfig()) as cluster:
        for title, write in (sets | ({"MovieLens": partial(movielens, data)} if data else {})).items():
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, "daybreak.yaml")
                path.write_text(yaml.safe_dump(write(Path(scratch))))
                configs = (load_config(path, [f"model.kind={kind}", "train.workers=1"]) for kind in ("dlrm", "dcnv2"))
                dlrm, dcn = (run_day(config, cluster, date(2026, 3, 1), "validate").metrics.auc for config in configs)
                print(f"{title:24} regression {baseline(load_config(path)):.4f}  DLRM {dlrm:.4f}  DCNv2 {dcn:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
