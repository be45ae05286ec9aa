"""What convert records about a day for the stages after it."""

import pytest

from daybreak.ingest import summary
from daybreak.rows.clean import column_as, read_clean
from daybreak.rows.column_types import ColumnType
from daybreak.storage.tables import read_table
from tests.ingest.converting import CSV, column, convert


def test_a_day_has_a_bounded_sample_and_its_share_of_repeated_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "SAMPLE_ROWS", 2000)

    clean = convert(tmp_path, "user,price,click\n" + "".join(f"u{n % 7500},1,0\n" for n in range(10_000)))

    assert read_table(clean.folder / clean.manifest.sample).num_rows == pytest.approx(2000, rel=0.1)
    assert clean.manifest.duplicate_share == pytest.approx(0.25, abs=0.05)


def test_a_rows_key_depends_on_its_content_and_tells_copies_apart(tmp_path):
    ann, bob = column(convert(tmp_path, CSV), "__key")

    keys = column(convert(tmp_path, "user,price,click\ncy,1,1\nbob,2,0\nann,1.5,1\nann,1.5,1\n"), "__key")

    assert keys[1:3] == [bob, ann]
    assert len(set(keys)) == 4


def test_clean_rows_are_read_in_the_types_of_a_later_config(tmp_path):
    (file,) = convert(tmp_path, "user,price,click,Age\na,1,1,30\nb,2,0,old\n").files

    rows = read_clean(file, ["age", "height"])

    assert column_as(rows, "age", ColumnType(storage="number")).to_pylist() == [30, None]
    assert column_as(rows, "height", ColumnType(storage="number")).to_pylist() == [None, None]
