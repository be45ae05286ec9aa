"""The drafted reader keys, timestamp, path and command."""

import gzip
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

from daybreak.cli.init.draft import draft_config
from daybreak.errors import PermanentError
from tests.cli.init.drafting import Draft, as_csv, draft, rows_with
from tests.ingest.converting import DAY, avro, column, orc, parquet, put

START = datetime(2026, 3, 13, tzinfo=UTC)


def timed(spell=datetime.isoformat, start=START, minutes=6):
    """240 rows a day."""
    return rows_with(520, ts=lambda r, n, _: spell(start + timedelta(minutes=minutes * n)))


@pytest.mark.parametrize(
    ("spell", "time_format"),
    [
        (datetime.isoformat, None),
        (lambda time: int(time.timestamp() * 1000), None),
        (lambda time: f"{time:%d/%m/%Y %H:%M}", "%d/%m/%Y %H:%M"),
        (lambda time: f"{time:%m/%d/%Y %I:%M %p}", "%m/%d/%Y %I:%M %p"),
        (lambda time: f"{time:%Y%m%d%H}", "%Y%m%d%H"),
    ],
)
def test_a_timestamp_assigns_days_and_the_command_names_the_last_full_one(tmp_path, spell, time_format):
    drafted = draft(tmp_path, timed(spell))

    assert (drafted.config.source.timestamp, drafted.config.source.timestamp_format) == ("ts", time_format)
    assert drafted.day == date(2026, 3, 14)
    assert drafted.convert().manifest.rows.kept == 240


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        (timed(lambda time: f"{time:%d/%m/%Y}", START.replace(day=1)), '"%d/%m/%Y" or "%m/%d/%Y"'),
        (timed(minutes=600), "few rows on each day"),
    ],
    ids=["ambiguous", "sparse"],
)
def test_times_that_cannot_assign_days_leave_a_fixed_data_set(tmp_path, rows, why):
    drafted = draft(tmp_path, rows)

    assert drafted.config.source.is_fixed
    assert drafted.day is None
    assert why in drafted.left_out


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("2026-03-01/part-0007.csv", "{day}/part-*.csv"),
        ("day=2026-03-01/hour=05/clicks.csv", "day={day}/hour={hour}/clicks.csv"),
        ("2026/03/01/clicks_20260301.csv", "{day:%Y/%m/%d}/clicks_{day:%Y%m%d}.csv"),
        ("year=2026/month=03/day=01/a.csv", "{day:%Y/month=%m/day=%d}/a.csv"),
        ("backup-2025-01-01/2026-03-01.csv", "backup-2025-01-01/{day}.csv"),
    ],
)
def test_a_date_in_the_path_becomes_the_day(tmp_path, name, path):
    drafted = draft(tmp_path, rows_with(), name=name)

    assert drafted.config.source.path == f"{tmp_path}/{'year=' if name.startswith('year') else ''}{path}"
    assert drafted.day == DAY
    assert drafted.convert().manifest.rows.kept == 600


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("export-2026-03-15.csv", timed()),
        ("2026-02-01_2026-03-01.csv", rows_with()),
        ("backup-2026-03-01/log.csv", rows_with()),
        ("20269999.csv", rows_with()),
    ],
    ids=["export", "range", "backup", "no date"],
)
def test_a_date_that_may_not_be_the_rows_day_stays(tmp_path, name, rows):
    assert draft(tmp_path, rows, name=name).config.source.path == f"{tmp_path}/{name}"


def test_a_relative_path_becomes_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(put(tmp_path / "logs/a.csv", as_csv(rows_with())).parent)

    assert Draft(tmp_path, "a.csv").config.source.path == f"{tmp_path}/logs/a.csv"


def test_a_days_folder_in_s3_is_drafted_whole(tmp_path, bucket):
    for name in ("a.gz", "b.gz"):
        (bucket / f"logs/2026-03-13/{name}").write(gzip.compress(as_csv(timed(minutes=1)).encode()))

    drafted = Draft(tmp_path, bucket / "logs/2026-03-13/")

    assert drafted.config.source.path == f"{bucket}/logs/{{day}}"
    assert drafted.convert().manifest.rows.kept == 1040


@pytest.mark.parametrize(("price", "number", "is_flagged"), [("1.234,5", 1234.5, False), ("1.234", 1234, True)])
def test_a_spreadsheets_file_is_drafted_and_a_guessed_mark_is_flagged(tmp_path, price, number, is_flagged):
    rows = rows_with(price=lambda r, n, _: 7 if n % 2 else price)

    drafted = draft(tmp_path, ("Report\n\n" + as_csv(rows, delimiter=";")).encode("utf-16"))

    assert column(drafted.convert(), "price")[:2] == [number, 7]
    assert ("check this: in values such as 1,234" in drafted.text) == is_flagged


SITES = rows_with(60)
TAGGED = [row | {"tags": {f"t{at % 3}": 0.5, "u": 1.0}} for at, row in enumerate(SITES)]
BAGS = pa.schema({"click": pa.int8(), "site": pa.string(), "tags": pa.map_(pa.string(), pa.float64())})
BAGGED = {"site": "categorical", "tags": "multi_hot"}


@pytest.mark.parametrize(
    ("content", "kinds"),
    [
        (orc(pa.Table.from_pylist(TAGGED, BAGS)), BAGGED),
        (avro(TAGGED, {"tags": {"type": "map", "values": "double"}}), BAGGED),
        (as_csv([row | {"tags": "{" + ",".join(row["tags"]) + "}"} for row in TAGGED]), BAGGED),
        ("".join(f"{row['click']} {at % 5}:1 9:1\n" for at, row in enumerate(SITES)), {"features": "multi_hot"}),
        ("".join(f"{row['click']}\x01{row['site']}\x02z\n" for row in SITES), {"c2": "multi_hot"}),
        ("#Fields: click site\n" + as_csv(SITES, header=False, delimiter=" "), {"site": "categorical"}),
    ],
    ids=["orc", "avro", "postgres", "libsvm", "hive", "w3c"],
)
def test_a_warehouses_file_is_drafted(tmp_path, content, kinds):
    drafted = draft(tmp_path, content, name="log")

    assert drafted.kinds == kinds
    assert drafted.convert().manifest.rows.kept == 60


def test_a_table_is_drafted_from_its_current_files_with_its_partition_columns(tmp_path):
    from deltalake import write_deltalake

    put(tmp_path / "table/a.parquet", parquet(pa.table({"stale": [1]})))
    write_deltalake(tmp_path / "table", pa.Table.from_pylist(SITES), partition_by="site")

    drafted = Draft(tmp_path, tmp_path / "table")

    assert sorted(column(drafted.convert(), "site")) == sorted(row["site"] for row in SITES)


def test_quotes_that_are_plain_text_are_found(tmp_path):
    drafted = draft(tmp_path, "title\tclick\n" + '"Up" again\t1\nDown\t0\nDown\t1\n"Up" again\t0\n' * 9)

    assert column(drafted.convert(), "title")[:2] == ['"Up" again', "Down"]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "no file at"), ("", "is empty"), ("a,b\n", "no readable rows")]
)
def test_a_file_without_rows_is_refused(tmp_path, content, message):
    if content is not None:
        put(tmp_path / "log", content)

    with pytest.raises(PermanentError, match=message):
        draft_config(str(tmp_path / "log"))
