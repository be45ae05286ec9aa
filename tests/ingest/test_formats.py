"""Every format and compression, on disk and in S3."""

import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import CSV, ROWS, convert, json_lines, kept, parquet, put, tfrecord

FORMATS = {
    "csv": CSV.encode(),
    "tsv": CSV.replace(",", "\t").encode(),
    "jsonl": json_lines(ROWS).encode(),
    "parquet": parquet(pa.Table.from_pylist(ROWS)),
    "tfrecord": tfrecord(ROWS),
}


def zipped(data, names=("log.csv",)):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name in names:
            file.writestr(name, data)
    return archive.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_found_from_its_content(tmp_path, name):
    assert kept(convert(tmp_path, FORMATS[name])) == ROWS


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("name", ["csv", "jsonl", "tfrecord"])
def test_compression_is_found_from_the_content(tmp_path, name, packer):
    assert kept(convert(tmp_path, PACKERS[packer](FORMATS[name]))) == ROWS


@pytest.mark.parametrize("packer", ["gzip", "zstd", "bz2"])
def test_compressed_files_joined_end_to_end_are_read_to_the_end(tmp_path, packer):
    content = PACKERS[packer](FORMATS["jsonl"]) * 2

    assert kept(convert(tmp_path, content)) == ROWS * 2


@pytest.mark.parametrize("kind", [*PACKERS, "parquet", "tfrecord"])
def test_a_file_cut_in_half_fails_by_name(tmp_path, kind):
    rows = [{"user": f"u{number}", "price": 1.0, "click": 1} for number in range(3001)]
    whole = {"parquet": parquet(pa.Table.from_pylist(rows)), "tfrecord": tfrecord(rows)}.get(kind)
    whole = whole or PACKERS[kind](json_lines(rows).encode())

    with pytest.raises(PermanentError, match=f"{tmp_path}/log.*Replace"):
        convert(tmp_path, whole[: len(whole) // 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(CSV, ["a.csv", "b.csv"]), "holds 2 files"),
        (zipped(CSV, ["[Content_Types].xml", "xl/workbook.xml"]), "Excel workbook; save it as CSV"),
        (gzip.compress(FORMATS["parquet"], mtime=0), "Parquet inside an archive"),
        ('[{"user": "a"}]', "one JSON document"),
        ('{\n  "user": "a"\n}', "one JSON document"),
        (bytes(range(256)) * 9, "not text, Parquet or TFRecord"),
    ],
    ids=["two files", "workbook", "packed parquet", "array", "indented", "binary"],
)
def test_a_file_of_another_kind_is_named_for_what_it_is(tmp_path, content, message):
    with pytest.raises(PermanentError, match=message):
        convert(tmp_path, content)


def test_files_without_rows_are_counted_as_empty(tmp_path):
    empty = [b"", gzip.compress(b"", mtime=0), b"user,price,click\n", parquet(pa.Table.from_pylist(ROWS)[:0])]
    for number, content in enumerate([*empty, CSV]):
        put(tmp_path / f"logs/{number}", content)

    clean = convert(tmp_path, source={"path": "logs"})

    assert kept(clean) == ROWS
    assert clean.conversion.empty_files == [f"{tmp_path}/logs/{number}" for number in range(4)]


@pytest.mark.slow
def test_spark_converts_every_format_from_s3_to_s3(tmp_path, bucket, cluster):
    for name, content in (FORMATS | {name: pack(FORMATS["csv"]) for name, pack in PACKERS.items()}).items():
        (bucket / f"logs/2026-03-01/{name}").write(content)

    clean = convert(tmp_path, cluster=cluster, source={"path": f"{bucket}/logs/{{day}}"}, workdir=f"{bucket}/work")

    assert kept(clean) == ROWS * 10
    assert all(file.uri.startswith(f"{bucket}/work/") for file in clean.files)


@pytest.mark.slow
def test_damage_that_only_a_spark_task_meets_fails_by_name(tmp_path, cluster):
    content = gzip.compress(CSV.encode() + b"someone,1,1\n" * 400_000, mtime=0)

    with pytest.raises(PermanentError, match="log cannot be unpacked"):
        convert(tmp_path, content[:-20], cluster=cluster)
