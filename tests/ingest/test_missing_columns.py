"""A column that the config names and the logs lack is refused before Spark starts."""

import subprocess
import sys

import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.convert import Converter
from daybreak.spark import InlineCluster
from tests.ingest.converting import CSV, DAY, FEATURES, NoCluster, column, convert, put
from tests.support import write_config

WITH_AGE = {"numeric": ["price", "age"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"features": {"numeric": ["prize"]}}, r"no column 'prize'.*Did you mean 'price'.*under features"),
        ({"features": {"numeric": ["score_*"]}}, r"no column 'score_\*'"),
        ({"features": {"multi_hot": [{"name": "user", "weights": "w"}]}}, "no column 'w'"),
        ({"label": "clicked"}, "no column 'clicked'.*under label"),
        ({"label": "rating > 3"}, "no column 'rating'.*under label"),
        ({"label": "click >"}, "label: 'click >' is neither"),
        ({"weight": "w"}, "no column 'w'.*under weight"),
        ({"source": {"timestamp": "ts"}}, "no column 'ts'.*under source.timestamp"),
        ({"source": {"filter": "kind = 'VIEW'"}}, "no column 'kind'.*under source.filter"),
        ({"source": {"derive": {"a": "b + 1", "b": "price"}}}, "no column 'b'.*under source.derive.a"),
        ({"source": {"types": {"prize": "number"}}}, "no column 'prize'.*under types"),
        ({"features": {"numeric": ["user"]}}, "None of the first rows can be read.*user is 'ann'"),
    ],
)
def test_the_refusal_names_the_column_and_its_key(tmp_path, keys, message):
    with pytest.raises(PermanentError, match=message):
        convert(tmp_path, CSV, cluster=NoCluster(), **keys)


def test_a_file_without_a_header_is_pointed_to_source_columns(tmp_path):
    with pytest.raises(PermanentError, match=r"set source\.columns"):
        convert(tmp_path, "ann,1.5,1\nbob,2,0\n", cluster=NoCluster())


@pytest.mark.parametrize("path", ["{day}", "2026-03-01"])
def test_one_file_among_several_may_not_lack_a_column(tmp_path, path):
    put(tmp_path / "2026-03-01/a.csv", CSV)
    put(tmp_path / "2026-03-01/b.csv", "user,click\ncy,1\n")

    with pytest.raises(PermanentError, match=r"b\.csv has no column 'price'"):
        convert(tmp_path, source={"path": path}, cluster=NoCluster())


def test_on_an_earlier_day_an_absent_feature_reads_as_missing_but_a_label_does_not(tmp_path):
    assert column(convert(tmp_path, CSV, features=WITH_AGE, strict=False), "age") == [None, None]
    with pytest.raises(PermanentError, match="no column 'bought'"):
        convert(tmp_path, CSV, label="bought", strict=False)


def test_converting_leniently_first_does_not_hide_a_missing_column(tmp_path):
    put(tmp_path / "log", CSV)
    config = write_config(tmp_path, source={"path": "log"}, label="click", features=WITH_AGE)
    converter = Converter(config.logs, config.work_location, InlineCluster())
    converter.convert(DAY, strict=False)

    with pytest.raises(PermanentError, match="no column 'age'"):
        converter.convert(DAY, strict=True)


def test_the_refusal_loads_no_heavy_library(tmp_path):
    put(tmp_path / "log", CSV)
    write_config(tmp_path, source={"path": "log"}, label="rating > 3", features=FEATURES)
    script = """
import datetime, sys
from daybreak.spark import Cluster
from daybreak.config.load import load_config
from daybreak.errors import PermanentError
from daybreak.ingest.convert import Converter
config = load_config("daybreak.yaml")
try:
    Converter(config.logs, config.work_location, Cluster(config.spark)).convert(datetime.date(2026, 3, 1), strict=True)
except PermanentError:
    print(sorted({"boto3", "pyspark", "tensorflow"} & set(sys.modules)))
"""

    finished = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert finished.stdout == "[]\n"
