"""The data that benchmarks share."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from pyarrow import csv

from daybreak.config.load import load_config
from daybreak.config.root import Config

NUMBERS = [f"I{number}" for number in range(1, 14)]
IDS = [f"C{number}" for number in range(1, 27)]
TABLE_ROWS = [(10, 1000, 100_000, 1_000_000)[index % 4] for index in range(len(IDS))]
ROWS_PER_FILE = 500_000
HOLDOUT = 0.1
SIDE_TABLES = {"C2": ("region", "reach"), "C3": ("brand", "bid")}
"""By its key, each table's category and number."""
DERIVE = {
    "sql": {"rate": "bid * I1 / (I2 + 1)", "pair": "concat(C1, '-', region)"},
    "changed": {"rate": "bid * I1 / (I2 + 10)", "pair": "concat(C1, '-', region)"},
}
FILTER = "I3 is null or I3 < 400"


def zipf_ids(random: np.random.Generator, rows: int) -> list[np.ndarray]:
    """Zipf(1.1), folded into each table."""
    return [random.zipf(1.1, rows) % size for size in TABLE_ROWS]


def write_criteo_shaped(folder: Path, rows: int) -> Config:
    """Headerless TSV with a label, 13 counts and 26 ids of 8 hex digits, and a config for it."""
    random = np.random.default_rng(0)
    names = _ids(max(TABLE_ROWS))
    (folder / "logs").mkdir(parents=True)
    for start in range(0, rows, ROWS_PER_FILE):
        size = min(ROWS_PER_FILE, rows - start)
        columns = [pa.array(random.integers(4, size=size) // 3)]
        columns += [pa.array(random.geometric(0.01, size), mask=random.random(size) < 0.1) for _ in NUMBERS]
        columns += [names.take(pa.array(ids, mask=random.random(size) < 0.05)) for ids in zipf_ids(random, size)]
        options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        csv.write_csv(pa.table(columns, ["click", *NUMBERS, *IDS]), folder / f"logs/{start:012}.tsv", options)
    config = {
        "name": "bench",
        "source": {"path": "logs/*.tsv", "columns": ["click", *NUMBERS, *IDS]},
        "label": "click",
        "features": {"numeric": NUMBERS, "categorical": IDS},
        "holdout": {"fraction": HOLDOUT},
        "model": {"linear": False},
        "train": {"workers": 1, "optimizer": "adagrad", "batch_size": 4096, "epochs": 1},
    }
    (folder / "daybreak.yaml").write_text(yaml.safe_dump(config))
    return load_config(folder / "daybreak.yaml")


def write_configs(folder: Path) -> None:
    """Beside that config, write one with the default model, two with joins and SQL, and their side tables."""
    config, random = yaml.safe_load((folder / "daybreak.yaml").read_text()), np.random.default_rng(1)
    for key, (category, number) in SIDE_TABLES.items():
        size = TABLE_ROWS[IDS.index(key)]
        columns = {
            key: _ids(size),
            category: _ids(100).take(random.integers(100, size=size)),
            number: random.random(size),
        }
        csv.write_csv(pa.table(columns), folder / f"{key}.csv")
    variants = {"default": {"model": {}, "train": {"batch_size": 4096, "epochs": 1}}}
    for name, derive in DERIVE.items():
        joins = [{"path": f"{key}.csv", "key": key} for key in SIDE_TABLES]
        categories, numbers = zip(*SIDE_TABLES.values(), strict=True)
        variants[name] = {
            "source": config["source"] | {"joins": joins, "derive": derive, "filter": FILTER},
            "features": {"numeric": [*NUMBERS, *numbers, "rate"], "categorical": [*IDS, *categories, "pair"]},
        }
    for name, keys in variants.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config | keys))


def _ids(count: int) -> pa.Array:
    return pa.array([f"{number * 2654435761 % 2**32:08x}" for number in range(count)])
