import shutil

import pytest

from daybreak.checks.findings import recorded_check
from tests.checks.logs import day_number, failed, ordinary_day


@pytest.fixture
def project(project):
    project.configure(features={"numeric": ["price"]})
    return project


def in_cents(number):
    day = ordinary_day(number)
    return day | {"price": day["price"] * 100}


def baseline(result):
    return [(day - day_number(0)).days for day in result.baseline]


def records(project):
    return {entry.location.name: entry.stamp for entry in (project.config.work_location / "checks").walk()}


def test_the_baseline_is_the_most_recent_earlier_days_that_are_good_and_not_excluded(project):
    project.configure(check={"baseline_days": 2})
    for number in (0, 1, 2, 3, 8):
        project.add(number)
    assert not project.add(4, in_cents(4)).passed

    assert baseline(project.add(7, excluded=[2])) == [1, 3]


def test_a_damaged_record_is_made_again(project):
    first = project.add(0)
    (project.config.work_location / f"checks/{day_number(0)}.json").write(b"")

    assert project.check(0) == first


def test_an_accepted_day_keeps_its_verdict_and_starts_the_baseline_anew(project):
    project.add(0), project.add(1, in_cents(1))
    assert failed(project.add(2, in_cents(2))) == {"drift"}

    assert not project.check(1, accepted=[1]).passed
    result = project.check(2, accepted=[1])
    assert (result.passed, baseline(result)) == (True, [1])
    assert baseline(project.add(3, in_cents(3), accepted=[1])) == [1, 2]


def test_the_latest_verdict_can_be_read_back(project):
    result = project.add(0)

    assert recorded_check(project.config.work_location, day_number(0)) == result
    assert recorded_check(project.config.work_location, day_number(1)) is None


def test_a_repeat_writes_nothing_and_a_day_that_arrives_late_joins_the_baseline(project):
    project.add(0)
    first, before = project.add(2), records(project)

    assert (project.check(2), records(project)) == (first, before)
    project.add(1)
    assert baseline(project.check(2)) == [0, 1]


def test_a_day_is_judged_again_when_its_data_the_limits_or_the_features_change(project):
    project.add(0)
    assert not project.add(1, in_cents(1)).passed

    project.configure(check={"max_drift": 1})
    assert project.check(1).passed
    project.configure(check={})
    assert not project.check(1).passed
    project.configure(features={"numeric": ["change"]})
    assert project.check(1).passed
    assert not project.add(1, ordinary_day(1, rows=100)).passed


def test_under_another_label_the_baseline_is_converted_again(project):
    project.add(0)
    project.configure(label="device")

    result = project.add(1)
    assert (result.passed, baseline(result)) == (True, [0])


def test_the_baseline_is_converted_again_after_its_clean_rows_are_deleted(project):
    project.add(0)
    shutil.rmtree((project.config.work_location / "clean").path)

    assert failed(project.add(1, ordinary_day(1, rows=500))) == {"min_volume"}


def test_records_and_samples_work_from_s3(project, bucket):
    project.configure(workdir=str(bucket))
    project.add(0)

    assert failed(project.add(1, in_cents(1))) == {"drift"}
    assert set(records(project)) == {"2026-03-02.json", "2026-03-03.json"}
