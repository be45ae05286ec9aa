"""Large files are split across tasks, and read in blocks, with no effect on their rows."""

import csv
import io
from functools import partial

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daybreak.config.source import ReaderConfig
from daybreak.ingest import file_sample
from daybreak.ingest.readers import delimited
from daybreak.ingest.readers.formats import inspect_file, read_raw, split_file
from daybreak.ingest.readers.layout import FileStart, Layout
from daybreak.storage.uris import locate
from tests.ingest.converting import avro, column, convert, json_lines, orc, parquet, put, reasons, tfrecord

ROWS = [{"user": f'line one\n"{number}",1,1\nend', "price": float(number), "click": 1} for number in range(300)]


def as_csv(rows, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.fixture
def small_spans(monkeypatch):
    monkeypatch.setattr(file_sample, "SPAN_BYTES", 2000)
    monkeypatch.setattr(file_sample, "split_file", partial(split_file, span_bytes=2000))


@pytest.mark.usefixtures("small_spans")
@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("\ufeffTitle\n" + as_csv(ROWS), range(3, 903, 3)),
        (json_lines(ROWS), range(1, 301)),
        (parquet(pa.Table.from_pylist(ROWS), row_group_size=40), range(1, 301)),
        (orc(ROWS, batch_size=40, stripe_size=1024), range(1, 301)),
        (avro(ROWS, sync_interval=500), range(1, 301)),
        (tfrecord(ROWS), range(1, 301)),
    ],
    ids=["csv", "jsonl", "parquet", "orc", "avro", "tfrecord"],
)
def test_a_split_file_gives_each_row_once_with_its_line(tmp_path, content, lines):
    clean = convert(tmp_path, content)

    assert len(clean.files) > 3
    assert column(clean, "user") == [row["user"] for row in ROWS]
    assert column(clean, "__line") == list(lines)


@pytest.mark.slow
@pytest.mark.usefixtures("small_spans")
def test_spark_splits_a_file_in_s3_and_quoted_newlines_survive(tmp_path, bucket, cluster):
    (bucket / "log.csv").write((as_csv(ROWS) + "short,1\n").encode())

    clean = convert(tmp_path, source={"path": f"{bucket}/log.csv"}, cluster=cluster)

    assert len(clean.files) > 3
    assert column(clean, "user") == [row["user"] for row in ROWS]
    assert list(reasons(clean)) == [902]


def read_in_pieces(path, span_bytes, block_bytes):
    file = locate(path)
    start = FileStart(ReaderConfig(path="log", separator=",", escape="doubled"), file.parent, ["a", "b"])
    layout = inspect_file(Layout(file, "empty"), start)
    blocks = [block for span in split_file(layout, span_bytes) for block in read_raw(layout, span, block_bytes)]
    return [(row["a"], row["b"], row["__line"], row["__reason"]) for block in blocks for row in block.to_pylist()]


FIELD = st.text('x,"\n é', max_size=6).map(lambda text: f"<{text}>")


@given(st.lists(st.tuples(FIELD, FIELD), min_size=1, max_size=12), st.integers(1, 60), st.integers(1, 40))
def test_whatever_pythons_writer_writes_is_read_back(tmp_path, pairs, span_bytes, block_bytes):
    path = put(tmp_path / "log", as_csv([{"a": a, "b": b} for a, b in pairs]))

    assert [row[:2] for row in read_in_pieces(path, span_bytes, block_bytes)] == pairs


@given(st.text('x,,""\n\n ', max_size=60), st.integers(1, 30), st.integers(1, 20))
def test_malformed_text_gives_the_same_rows_wherever_it_is_cut(tmp_path, text, span_bytes, block_bytes):
    path = put(tmp_path / "log", "a,b\n" + text)

    assert read_in_pieces(path, span_bytes, block_bytes) == read_in_pieces(path, 1 << 20, 1 << 20)


@given(st.text('x,,""\n\n ', max_size=60), st.integers(1, 30))
def test_a_block_parsed_in_pieces_gives_the_same_rows_even_if_one_is_longer_than_a_piece(tmp_path, text, piece_bytes):
    path = put(tmp_path / "log", "a,b\n" + text)
    whole = read_in_pieces(path, 1 << 20, 1 << 20)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "PIECE_BYTES", piece_bytes)
        assert read_in_pieces(path, 1 << 20, 1 << 20) == whole
