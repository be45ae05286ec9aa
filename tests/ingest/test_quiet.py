"""What a user sees of Spark."""

import re
import subprocess
import sys

import pytest

from tests.ingest.converting import CSV, FEATURES, put
from tests.support import write_config

SCRIPT = """
import datetime
from daybreak.spark import Cluster
from daybreak.config.load import load_config
from daybreak.ingest.convert import Converter
config = load_config("daybreak.yaml")
with Cluster(config.spark) as cluster:
    converter = Converter(config.logs, config.work_location, cluster)
    print(converter.convert(datetime.date(2026, 3, 1), strict=True).manifest.rows.kept)
"""


@pytest.mark.full
@pytest.mark.slow
def test_spark_prints_nothing_in_a_normal_run(tmp_path):
    put(tmp_path / "log", CSV)
    source = {"path": "log", "filter": "price < 2"}
    write_config(tmp_path, source=source, label="click", features=FEATURES, spark={"master": "local[1]"})

    finished = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert finished.stdout == "1\n"
    assert re.fullmatch(r"convert all: [\d.]+ s\n", finished.stderr), finished.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"log", "daybreak.yaml", "work"}
