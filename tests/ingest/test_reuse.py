"""Finished work is reused; late and corrected files are noticed."""

import gzip
import os
import shutil
from datetime import date

import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.errors import NoRowsError
from daybreak.storage.folder import LocalLocation
from daybreak.storage.uris import locate
from tests.ingest.converting import CSV, ROWS, NoCluster, column, convert, kept, put

DAILY = {"path": "logs/{day}"}
ONLY_USER = {"categorical": ["user"]}


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else locate(tmp_path / "store")


def convert_in(root, folder, **keys):
    return convert(folder, source={"path": f"{root}/logs/{{day}}"}, workdir=f"{root}/work", **keys)


def test_a_repeat_does_no_work_and_changes_nothing(tmp_path, root):
    (root / "logs/2026-03-01/a.csv").write(CSV.encode())
    first, before = convert_in(root, tmp_path), sorted(root.walk())

    assert convert_in(root, tmp_path, cluster=NoCluster()) == first
    assert sorted(root.walk()) == before


def test_a_late_part_converts_its_day_again_and_no_other(tmp_path, root):
    for day in ("01", "02"):
        (root / f"logs/2026-03-{day}/a.csv").write(CSV.encode())
    first, other = convert_in(root, tmp_path), convert_in(root, tmp_path, day=date(2026, 3, 2))
    (root / "logs/2026-03-01/b.csv").write(b"user,price,click\ncy,3,1\n")

    again = convert_in(root, tmp_path)

    assert column(again, "user") == ["ann", "bob", "cy"]
    assert again.manifest.data_id != first.manifest.data_id
    assert again.manifest.sources[0].digest == first.manifest.sources[0].digest
    assert convert_in(root, tmp_path, day=date(2026, 3, 2), cluster=NoCluster()) == other
    assert kept(first) == ROWS


def test_a_correction_of_the_same_size_and_date_is_noticed(tmp_path):
    first, status = convert(tmp_path, CSV), (tmp_path / "log").stat()
    os.utime(put(tmp_path / "log", CSV.replace("1.5", "2.5")), ns=(status.st_atime_ns, status.st_mtime_ns))

    again = convert(tmp_path)

    assert column(again, "price") == [2.5, 2]
    assert again.manifest.data_id != first.manifest.data_id


def test_a_corrected_header_is_new_data(tmp_path):
    before, after = (convert(tmp_path, f"{header},click\n1,2,1\n") for header in ("user,price", "price,user"))

    assert before.manifest.data_id != after.manifest.data_id


@pytest.mark.parametrize(
    "content", [gzip.compress(CSV.encode(), mtime=0), "CLICK,user,price\r\n0,bob,2\r\n1,ann,1.5\r\n"]
)
def test_the_same_rows_saved_in_another_way_are_the_same_data(tmp_path, content):
    assert convert(tmp_path, CSV).manifest.data_id == convert(tmp_path, content).manifest.data_id


def test_appending_a_day_to_a_file_leaves_earlier_days_the_same_data(tmp_path):
    log = "ts,user,price,click\n2026-03-01,a,1,1\n"
    first = convert(tmp_path, log, source={"timestamp": "ts"})

    again = convert(tmp_path, log + "2026-03-02,b,1,0\n", source={"timestamp": "ts"})

    assert again.manifest.data_id == first.manifest.data_id
    assert list(again.conversion.days) == ["2026-03-01", "2026-03-02"]


def test_a_new_file_is_the_only_one_that_is_read_where_the_path_has_no_day(tmp_path, monkeypatch):
    def add(day):
        put(
            tmp_path / f"logs/{9 - day}.csv", f"ts,user,price,click\n2026-03-0{day},u{day},1,1\n2026-03-01,v{day},x,1\n"
        )

    source, opened = {"path": "logs", "timestamp": "ts"}, set()
    for day in range(1, 7):
        add(day)
    first = convert(tmp_path, source=source)
    (first.folder / first.conversion.days["2026-03-02"].sources[0].parts[0].path).delete()
    add(7)
    monkeypatch.setattr(LocalLocation, "open", lambda file: opened.add(file.name) or file.path.open("rb"))

    again = convert(tmp_path, source=source)

    # The three that come first are sampled, and a part of 7.csv was lost.
    assert {name for name in opened if name.endswith(".csv")} == {"2.csv", "3.csv", "4.csv", "7.csv"}
    afresh = convert(tmp_path, source=source, workdir="afresh")
    assert [day.data_id for day in again.conversion.days.values()] == [
        day.data_id for day in afresh.conversion.days.values()
    ]
    shutil.rmtree(first.folder.uri)
    assert [column(convert(tmp_path, source=source, day=date(2026, 3, day)), "user") for day in (2, 3)] == [
        ["u2"],
        ["u3"],
    ]


def test_expired_logs_still_count_but_a_mistyped_path_does_not(tmp_path):
    log = put(tmp_path / "logs/2026-03-01/a.csv", CSV)
    first = convert(tmp_path, source=DAILY)
    log.unlink()

    assert convert(tmp_path, source=DAILY, cluster=NoCluster()) == first
    with pytest.raises(NoRowsError, match="lgos"):
        convert(tmp_path, source={"path": "lgos/{day}"})


def test_clean_rows_serve_other_features_but_not_another_label(tmp_path):
    log = "user,price,site,click,bought\nann,1.5,fr,1,0\n"
    first = convert(tmp_path, log)

    assert convert(tmp_path, features={"categorical": ["site"]}, cluster=NoCluster()) == first
    assert column(convert(tmp_path, label="bought"), "__label") == [0]


def test_a_number_that_becomes_an_id_gets_its_spelling_back(tmp_path):
    convert(tmp_path, "user,price,click\na,007,1\n")

    assert column(convert(tmp_path, features={"categorical": ["price"]}), "price") == ["007"]


def test_a_new_numeric_feature_with_decimal_commas_is_read_anew_on_earlier_days(tmp_path):
    convert(tmp_path, "user;price;click\na;1.234;1\nb;2,5;0\n", features=ONLY_USER)

    assert column(convert(tmp_path, strict=False), "price") == [1234, 2.5]


def test_a_conversion_that_was_killed_leaves_nothing_that_is_reused(tmp_path):
    first = convert(tmp_path, CSV)
    (first.folder / "manifest.json").delete()

    again = convert(tmp_path)

    assert kept(again) == ROWS
    assert not set(again.files) & set(first.files)


EXPIRING = "user,price,site,click,bought\nann,1.5,fr,1,0\n"


def expired(folder, **keys):
    """Convert a day, and delete its log."""
    log = put(folder / "logs/2026-03-01/a.csv", EXPIRING)
    clean = convert(folder, **{"source": DAILY} | keys)
    log.unlink()
    return clean


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"label": "bought"}, "label"),
        ({"weight": "price"}, "weight"),
        ({"source": DAILY | {"filter": "site = 'fr'"}}, "filter"),
        ({"source": DAILY | {"derive": {"click": "1 - click"}}}, "label"),
        ({"source": DAILY | {"derive": {"price": "price * 100"}}}, "price"),
    ],
)
def test_an_expired_day_is_refused_once_its_label_or_a_feature_is_defined_anew(tmp_path, change, named):
    expired(tmp_path)

    with pytest.raises(PermanentError, match=f"logs have expired.*another definition of {named}\\."):
        convert(tmp_path, strict=False, **{"source": DAILY} | change)


def test_an_expired_day_still_serves_when_only_a_new_feature_is_derived(tmp_path):
    first, source = expired(tmp_path), DAILY | {"derive": {"cheap": "price < 2"}}

    assert convert(tmp_path, strict=False, source=source, features={"categorical": ["user", "cheap"]}) == first


@pytest.mark.slow
def test_respaced_sql_is_the_same_data(tmp_path, cluster):
    first = convert(tmp_path, EXPIRING, label="click > 0 AND site = 'fr'", cluster=cluster)

    assert convert(tmp_path, label="click>0\n and site='fr'", cluster=NoCluster()) == first
    assert column(convert(tmp_path, label="click > 0 AND site = 'f r'", cluster=cluster), "__label") == [0]
