"""The data that benchmarks share, and how they measure."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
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


def zipf_ids(random: np.random.Generator, rows: int) -> list[np.ndarray]:
    """Zipf(1.1), folded into each table."""
    return [random.zipf(1.1, rows) % size for size in TABLE_ROWS]


def write_criteo_shaped(folder: Path, rows: int, vocabulary: int | None = None) -> Config:
    """Headerless TSV with a label, 13 counts and 26 ids of 8 hex digits, and a config for it.

    With `vocabulary`, each column has so many ids, all equally common.
    """
    random = np.random.default_rng(0)
    names = pa.array([f"{number * 2654435761 % 2**32:08x}" for number in range(max(TABLE_ROWS))])
    (folder / "logs").mkdir(parents=True)
    for start in range(0, rows, ROWS_PER_FILE):
        size = min(ROWS_PER_FILE, rows - start)
        columns = [pa.array(random.integers(4, size=size) // 3)]
        columns += [pa.array(random.geometric(0.01, size), mask=random.random(size) < 0.1) for _ in NUMBERS]
        drawn = random.integers(vocabulary, size=(len(IDS), size)) if vocabulary else zipf_ids(random, size)
        columns += [names.take(pa.array(ids, mask=random.random(size) < 0.05)) for ids in drawn]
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


@dataclass
class Measure:
    seconds: float = 0.0
    memory_mb: int = 0


@contextmanager
def measured() -> Iterator[Measure]:
    """The block's time, and the peak resident memory of this process and all below it together."""
    measure, ended = Measure(), threading.Event()

    def sample() -> None:
        while not ended.wait(0.5):
            sizes = []
            for member in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(psutil.Error):
                    sizes.append(member.memory_info().rss >> 20)
            measure.memory_mb = max(measure.memory_mb, sum(sizes))

    threading.Thread(target=sample, daemon=True).start()
    started = time.monotonic()
    try:
        yield measure
    finally:
        measure.seconds = time.monotonic() - started
        ended.set()
