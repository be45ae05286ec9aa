import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from daybreak.checks.day import Checker
from daybreak.config.checks import CheckConfig
from daybreak.ingest.convert import Converter
from daybreak.ingest.manifest import RowCounts
from daybreak.spark import InlineCluster
from tests.checks.logs import Project, day_number, failed, ordinary_day, take

DAY = ordinary_day(2)
ROWS = len(DAY["ts"])


def changed(name, values):
    return DAY | {name: np.broadcast_to(values, ROWS).copy()}


def rekeyed(name):
    return changed(name, np.char.add("v2-", np.char.replace(DAY[name].astype(str), "|", "|v2-")))


FAULTS = {
    "half the rows": (take(DAY, slice(0, None, 2)), "min_volume", "1,000 rows, 50% of the usual 2,000"),
    "no evening": (take(DAY, DAY["ts"] % 86_400 < 16 * 3600), "hours", "The hours 16, 17, 18"),
    "a flood": (ordinary_day(2, rows=12_000), "max_volume", "600% of the usual"),
    "doubled rows": (take(DAY, np.tile(np.arange(ROWS), 2)), "duplicates", "50% of 4,000 rows repeat"),
    "label stuck at 0": (changed("click", 0), "positive_rate", "0.00% of 2,000 rows are positive"),
    "label stuck at 1": (changed("click", 1), "positive_rate", "100.00% of 2,000 rows are positive"),
    "label flipped": (changed("click", 1 - DAY["click"]), "positive_rate", "max_positive_rate_ratio"),
    "a number that tells": (changed("change", DAY["change"] + 4 * DAY["click"]), "leak", "'change' gives the label"),
    "filled on a click": (changed("coupon", np.where(DAY["click"], "a", "")), "leak", "'coupon' gives the label"),
    "empty number": (changed("price", ""), "missing", "'price' is missing in 100%"),
    "empty list": (changed("tags", ""), "missing", "'tags' is missing in 100%"),
    "empty sparse id": (changed("coupon", ""), "missing", "'coupon' is missing in 100%"),
    "dropped column": ({name: DAY[name] for name in DAY if name != "item"}, "missing", "'item' is missing in 100%"),
    "re-keyed users": (rekeyed("user"), "unseen", "100% of the values of 'user' are new"),
    "re-keyed items": (rekeyed("item"), "unseen", "100% of the values of 'item' are new"),
    "re-keyed tags": (rekeyed("tags"), "unseen", "100% of the values of 'tags' are new"),
    "stuck id": (changed("user", 1), "drift", "'user' moved"),
    "cents": (changed("price", DAY["price"] * 100), "drift", "'price' moved"),
    "per cent, mostly zero": (changed("discount", DAY["discount"] * 100), "drift", "'discount' moved"),
    "new unit, centred on zero": (changed("change", DAY["change"] * 10), "drift", "'change' moved"),
}


@pytest.fixture(scope="module")
def two_good_days(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("good"))
    assert all(project.add(number).passed for number in (0, 1))
    return project.folder


@pytest.fixture
def settled(two_good_days, project):
    shutil.copytree(two_good_days, project.folder, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_the_day_with_its_numbers_and_the_setting(settled, fault):
    columns, check, words = FAULTS[fault]

    result = settled.add(2, columns)

    assert not result.passed
    assert check in failed(result)
    assert words in " ".join(result.reasons)
    assert all(reason.split("(check.")[1].split()[0] in CheckConfig.model_fields for reason in result.reasons)


def test_a_label_stuck_at_zero_is_caught_with_few_positives_a_day(project):
    project.add(0, ordinary_day(0) | {"click": (np.arange(ROWS) % 80 == 0).astype(int)})

    assert failed(project.add(1, ordinary_day(1, rate=0))) == {"positive_rate"}


def test_a_flipped_label_is_caught_where_the_classes_are_balanced(project):
    project.add(0, ordinary_day(0, rate=0.5))
    day = ordinary_day(1, rate=0.5)

    assert project.add(1, day).passed
    assert failed(project.add(1, day | {"click": 1 - day["click"]})) == {"label_direction"}


def test_missing_hours_tell_half_a_saturday_from_a_weekend_dip(project):
    project.add(4)
    saturday = ordinary_day(5)

    assert project.add(5, take(saturday, slice(0, None, 2))).passed
    assert failed(project.add(5, take(saturday, slice(ROWS // 2)))) == {"hours"}


def test_rejected_rows_fail_even_a_first_day_and_are_quoted_and_kept(project):
    result = project.add(2, changed("price", np.where(np.arange(ROWS) % 10, DAY["price"].astype(str), "free")))

    (reason,) = result.reasons
    assert "200 of 2,000 rows (10.0%) could not be read (check.max_rejected_share is 0.05)" in reason
    assert "2026-03-04.csv, line 2:" in reason
    assert pq.read_table(reason.split("kept in ")[1].split(".\nThe first")[0]).num_rows == 200


def test_a_day_with_no_kept_rows_fails_and_is_no_baseline_even_if_accepted(settled):
    clean = Converter(settled.config.logs, settled.config.work_location, InlineCluster()).convert(
        day_number(1), strict=True
    )
    nothing = {"data_id": "filtered", "rows": RowCounts(read=50, filtered=50), "positives": 0, "sample": None}
    empty = replace(clean, day=day_number(2), manifest=clean.manifest.model_copy(update=nothing))

    checker = Checker(settled.config.check, settled.config.logs, settled.config.work_location)

    assert failed(checker.check(empty, [[clean]])) == {"kept"}
    assert checker.check(replace(clean, day=day_number(3)), [[empty]]).baseline == []


def test_every_limit_can_be_switched_off(settled):
    day = take(rekeyed("user"), np.tile(np.arange(300), 2)) | {"click": np.ones(600, int), "price": np.full(600, "")}
    assert len(failed(settled.add(2, day))) >= 6

    settled.configure(check={key: False for key in CheckConfig.model_fields if key.startswith("max_")})
    assert failed(settled.check(2)) == {"min_volume"}
    settled.configure(check=settled.keys["check"] | {"min_volume_ratio": None})
    assert settled.check(2).passed


def test_an_ignored_feature_is_not_checked(settled):
    settled.configure(check={"ignore_features": "us*"})

    assert settled.add(2, rekeyed("user")).passed
