"""Which files belong to a day."""

import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.files import find_files, pattern_for
from daybreak.storage.uris import locate
from tests.ingest.converting import CSV, DAY, ROWS, NoCluster, column, convert, kept, put

NAMES = [
    *("day=1/a.csv", "day=1/hour=5/b.csv", "day=10/a.csv", "day=1/_SUCCESS", "day=1/.a.csv.crc", "day=1/c.csv.tmp"),
    *("day=1/_temporary/0/d.csv", "2026-03-01/07/a.gz", "2026-03-01/notes/a.gz", "20260301.csv", "20260302.csv"),
]


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_path_finds_the_days_data_and_nothing_else(tmp_path, bucket, store):
    root = bucket if store == "s3" else locate(tmp_path)
    for name in NAMES:
        (root / name).write(b"x")
    expected = {
        "day={day:%-d}": ["day=1/a.csv", "day=1/hour=5/b.csv"],
        "day={day:%-d}/": ["day=1/a.csv", "day=1/hour=5/b.csv"],
        "day={day:%-d}/*.csv": ["day=1/a.csv"],
        "day={day:%-d}/**/*.csv": ["day=1/a.csv", "day=1/hour=5/b.csv"],
        "{day}/{hour}/*.gz": ["2026-03-01/07/a.gz"],
        "{day:%Y%m%d}.csv": ["20260301.csv"],
        "*.csv": ["20260301.csv", "20260302.csv"],
        "absent/*": [],
    }

    for prefix in ("", "./", f"{root}/"):
        found = {path: find_files(pattern_for(prefix + path, DAY), root) for path in expected}
        assert {path: [file.location.relative_to(root) for file in found[path]] for path in found} == expected


def test_columns_are_mapped_by_name_in_each_file(tmp_path):
    put(tmp_path / "2026-03-01/a.csv", CSV)
    put(tmp_path / "2026-03-01/b.csv", "Click;Price;User\n1;1,5;ann\n0;2;bob\n")

    assert kept(convert(tmp_path, source={"path": "{day}/*.csv"})) == ROWS * 2


def test_a_folders_name_is_a_column_where_the_config_names_it_and_the_file_lacks_it(tmp_path):
    for folder in ("site=a%2Fb/user=x", "site=__HIVE_DEFAULT_PARTITION__/user=y"):
        put(tmp_path / f"logs/{folder}/log.csv", CSV)

    unnamed = convert(tmp_path, source={"path": "logs"}, features={"categorical": "*"})
    named = convert(tmp_path, source={"path": "logs"}, features={"categorical": ["user", "Site"]})

    assert list(kept(unnamed)[0]) == ["user", "price", "click"]
    assert (column(named, "Site"), column(named, "user")) == ([None, None, "a/b", "a/b"], ["ann", "bob"] * 2)
    assert named.manifest.data_id == unnamed.manifest.data_id


def test_a_list_of_an_exports_files_is_no_log_but_a_log_may_be_called_manifest(tmp_path):
    put(tmp_path / "logs/clicks_manifest", '{"entries": [{"url": "s3://bucket/clicks_0000_part_00"}]}')
    put(tmp_path / "logs/query-manifest.csv", "s3://bucket/a.gz\ns3://bucket/b.gz\n")
    put(tmp_path / "logs/cargo_manifest.csv", CSV)

    assert kept(convert(tmp_path, source={"path": "logs"})) == ROWS


def test_a_day_without_files_says_where_it_looked(tmp_path):
    with pytest.raises(NoRowsError, match=rf"No file matches logs/2026-03-01/\*.csv in {tmp_path}"):
        convert(tmp_path, source={"path": "logs/{day}/*.csv"}, cluster=NoCluster())


def test_a_link_to_a_missing_file_is_not_passed_over(tmp_path):
    put(tmp_path / "logs/a.csv", CSV)
    (tmp_path / "logs/b.csv").symlink_to(tmp_path / "gone.csv")

    for path in ("logs/*.csv", "logs"):
        with pytest.raises(PermanentError, match=r"b\.csv is a link"):
            convert(tmp_path, source={"path": path})
