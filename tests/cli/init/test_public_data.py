"""The drafted config converts real files as it is."""

import gzip
from datetime import date

import pytest

from tests.cli.init.drafting import Draft


def test_criteo_gets_its_label_13_numbers_and_26_ids(tmp_path, public_data):
    drafted = Draft(tmp_path, public_data / "criteo_terabyte/day_0.part.txt.gz")

    manifest = drafted.convert().manifest

    assert list(drafted.kinds.values()) == ["numeric"] * 13 + ["categorical"] * 26
    assert (manifest.rows.kept, manifest.positives) == (10_000, 265)


def test_open_bandit_gets_its_days_and_loses_its_index(tmp_path, public_data):
    drafted = Draft(tmp_path, public_data / "open_bandit/bts/men/men.csv.gz")

    assert (drafted.config.label, drafted.day) == ("click", date(2019, 11, 30))
    assert (drafted.kinds["item_id"], drafted.kinds["propensity_score"]) == ("categorical", "numeric")
    assert "unnamed_1: a row id" in drafted.left_out
    assert sum(day.rows.kept for day in drafted.convert().conversion.days.values()) == 10_000


@pytest.mark.parametrize("day", ["2022-04-25", "2022-05-05"])
def test_kuairand_loses_its_ten_other_outcomes_and_gets_its_side_tables(tmp_path, public_data, day):
    folder = public_data / "kuairand"
    drafted = Draft(
        tmp_path, folder / f"logs/{day}/log.csv.gz", joins=[folder / "users.csv.gz", folder / "videos.csv.gz"]
    )
    with gzip.open(folder / f"logs/{day}/log.csv.gz", "rt") as file:
        logged = file.readline().strip().split(",")

    assert {name: kind for name, kind in drafted.kinds.items() if name in logged} == {
        "duration_ms": "numeric",
        **dict.fromkeys(["user_id", "video_id", "hourmin", "tab"], "categorical"),
    }
    assert [join.keys for join in drafted.config.source.joins] == [{"user_id": "user_id"}, {"video_id": "video_id"}]
    assert (drafted.kinds["author_id"], drafted.kinds["tag"]) == ("categorical", "multi_hot")


def test_kuairands_other_reactions_convert_as_tasks(tmp_path, public_data):
    drafted = Draft(tmp_path, public_data / "kuairand/logs/2022-04-25/log.csv.gz")

    drafted.take_tasks()

    assert list(drafted.convert().manifest.labels) == [
        *("click", "like", "follow", "comment", "forward", "hate", "long_view", "profile_enter")
    ]


def test_gdmix_gets_its_bag_and_weight(tmp_path, public_data):
    drafted = Draft(tmp_path, public_data / "gdmix/fe_lbfgs/training_data/test.tfrecord")

    assert (drafted.config.label, drafted.config.weight, drafted.kinds) == (
        "response",
        "weight",
        {"global": "multi_hot"},
    )
    assert drafted.convert().conversion.types["global_values"].storage == "number_list"


@pytest.mark.slow
def test_taxi_trips_lose_the_payment_type_that_reveals_a_tip(tmp_path, public_data, cluster):
    drafted = Draft(tmp_path, public_data / "tfx/taxi.tfrecord.gz", label="tips")

    assert "payment_type: gives the label away" in drafted.left_out
    assert drafted.convert(cluster).manifest.rows.kept == 826
