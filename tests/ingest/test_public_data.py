"""Real files, as their publishers wrote them."""

import csv
import gzip
from datetime import date

import pytest

from daybreak.ingest.manifest import RowCounts
from tests.ingest.converting import column, convert, kept


def test_criteo_without_a_header_gives_every_row(tmp_path, public_data):
    path = public_data / "criteo_terabyte/day_0.part.txt.gz"
    names = ["click", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    lines = [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]

    source = {"path": str(path), "columns": names}
    clean = convert(tmp_path, source=source, features={"numeric": "I*", "categorical": "C*"})

    assert clean.manifest.positives == 265
    assert [list(row.values()) for row in kept(clean)] == [
        [*(float(field) if field else None for field in line[:14]), *(field or None for field in line[14:])]
        for line in lines
    ]


@pytest.mark.slow
def test_open_bandit_is_split_into_days_and_joined_to_its_items(tmp_path, public_data, cluster):
    folder = public_data / "open_bandit/random/all"
    with gzip.open(folder / "all.csv.gz", "rt") as log, (folder / "item_context.csv").open() as table:
        rows = [row for row in csv.DictReader(log) if row["timestamp"].startswith("2019-11-25")]
        items = {row["item_id"]: float(row["item_feature_0"]) for row in csv.DictReader(table)}
    join = {"path": str(folder / "item_context.csv"), "key": "item_id"}
    source = {"path": str(folder / "all.csv.gz"), "timestamp": "timestamp", "joins": [join]}
    features = {"numeric": ["item_feature_0", "user-item_affinity_*"], "categorical": ["item_id", "user_feature_*"]}

    clean = convert(tmp_path, cluster=cluster, day=date(2019, 11, 25), source=source, features=features)

    assert sum(day.rows.kept for day in clean.conversion.days.values()) == 10_000
    assert len(clean.conversion.days) == 7
    assert column(clean, "item_feature_0") == [items[row["item_id"]] for row in rows]
    assert clean.manifest.positives == sum(int(row["click"]) for row in rows)


def test_gdmix_records_give_a_weighted_bag(tmp_path, public_data):
    folder = public_data / "gdmix/fe_lbfgs"
    source = {"path": str(folder / "training_data"), "metadata": str(folder / "metadata/tensor_metadata.json")}

    clean = convert(tmp_path, source=source, label="response", features={"multi_hot": ["global"]})

    assert clean.manifest.rows == RowCounts(read=32, kept=32)
    assert all(len(row["global_indices"]) == len(row["global_values"]) > 0 for row in kept(clean))


@pytest.mark.slow
def test_tfx_records_with_missing_features_take_a_label_in_sql(tmp_path, public_data, cluster):
    source = {"path": str(public_data / "tfx/taxi.tfrecord.gz")}
    features = {"numeric": ["trip_miles"], "categorical": ["company", "payment_type", "trip_start_hour"]}

    clean = convert(tmp_path, cluster=cluster, source=source, label="tips > fare * 0.2", features=features)

    rows = kept(clean)
    assert clean.manifest.rows == RowCounts(read=826, kept=826)
    assert clean.manifest.positives == sum(row["tips"] > row["fare"] * 0.2 for row in rows) > 0
    assert 0 < clean.manifest.missing["company"] < 826
    assert {"Cash", "Credit Card"} <= {row["payment_type"] for row in rows}
