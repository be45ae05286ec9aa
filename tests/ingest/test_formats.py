"""Every format and compression, on disk and in S3."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
import zlib

import cramjam
import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import CSV, ROWS, avro, column, convert, json_lines, kept, orc, parquet, put, tfrecord

FORMATS = {
    "csv": CSV.encode(),
    "tsv": CSV.replace(",", "\t").encode(),
    "jsonl": json_lines(ROWS).encode(),
    "parquet": parquet(pa.Table.from_pylist(ROWS)),
    "orc": orc(ROWS),
    "avro": avro(ROWS),
    "tfrecord": tfrecord(ROWS),
}


def zipped(data, names=("log.csv",)):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name in names:
            file.writestr(name, data)
    return archive.getvalue()


def sized(data):
    return len(data).to_bytes(4) + data


def hadoop(data, codec):
    """One block of two pieces, and a block of one."""
    first, second, third = (sized(pa.compress(part, codec, asbytes=True)) for part in (data[:5], data[5:9], data[9:]))
    return (9).to_bytes(4) + first + second + (len(data) - 9).to_bytes(4) + third


UNMARKED = {
    "snappy": lambda data: hadoop(data, "snappy"),
    "lz4": lambda data: hadoop(data, "lz4_raw"),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: pa.compress(data, "brotli", asbytes=True),
}
PACKERS = {
    "zlib": zlib.compress,
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "snappy frames": lambda data: bytes(cramjam.snappy.compress(data)),
    "snappy-java": lambda data: b"\x82SNAPPY\0\0\0\0\1\0\0\0\1" + sized(pa.compress(data, "snappy", asbytes=True)),
    "gzip": gzip.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_found_from_its_content(tmp_path, name):
    assert kept(convert(tmp_path, FORMATS[name])) == ROWS


@pytest.mark.parametrize(
    ("name", "packer"),
    [*(("csv", packer) for packer in PACKERS), *((name, "gzip") for name in ("jsonl", "avro", "tfrecord"))],
)
def test_compression_is_found_from_the_content(tmp_path, name, packer):
    assert kept(convert(tmp_path, PACKERS[packer](FORMATS[name]))) == ROWS


@pytest.mark.parametrize("suffix", UNMARKED)
def test_compression_without_a_mark_is_found_from_the_name_and_must_be_whole(tmp_path, suffix):
    content, source = UNMARKED[suffix](FORMATS["jsonl"]), {"path": f"log.{suffix}"}
    put(tmp_path / source["path"], content)
    assert kept(convert(tmp_path, source=source)) == ROWS

    put(tmp_path / source["path"], content[:-3])
    with pytest.raises(PermanentError, match="cannot be unpacked"):
        convert(tmp_path, source=source)


@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_is_read_with_each_codec(tmp_path, codec):
    assert kept(convert(tmp_path, avro(ROWS, codec=codec))) == ROWS


@pytest.mark.parametrize("between", ["", " ", "mixed", "indented"])
def test_json_objects_back_to_back_are_rows_however_long_their_line(tmp_path, between):
    users = [f'{number}}}{{"a":{"x" * 1500}}}{{' for number in range(3000 if not between else 4)]
    objects = [json.dumps(ROWS[0] | {"user": user}, indent=1 if between == "indented" else None) for user in users]
    content = "{}{}\n{}{}".format(*objects) if between == "mixed" else between.removeprefix("indented").join(objects)

    clean = convert(tmp_path, content)

    assert (column(clean, "user"), column(clean, "__line")) == (users, list(range(1, len(users) + 1)))


def test_libsvm_gives_a_weighted_bag_and_takes_minus_one_for_a_negative(tmp_path):
    content = "# made by hand\n+1 3:0.5 10:2 # first\n-1\n1 3:1 oops\n-1 7:1e-1\n"

    clean = convert(tmp_path, content, label="label", features={"multi_hot": ["features"]})

    assert [tuple(row.values()) for row in kept(clean)] == [(1, ["3", "10"], [0.5, 2]), (0, [], []), (0, ["7"], [0.1])]
    assert clean.manifest.rejected_examples == [f"{tmp_path}/log, line 4: it is not a label and index:value pairs"]


@pytest.mark.parametrize("packer", ["gzip", "zstd", "bz2", "zlib", "snappy-java"])
def test_compressed_files_joined_end_to_end_are_read_to_the_end(tmp_path, packer):
    content = PACKERS[packer](FORMATS["jsonl"]) * 2

    assert kept(convert(tmp_path, content)) == ROWS * 2


@pytest.mark.parametrize("kind", [*PACKERS, "parquet", "orc", "avro", "tfrecord"])
def test_a_file_cut_in_half_fails_by_name(tmp_path, kind):
    rows = [{"user": f"u{number}", "price": 1.0, "click": 1} for number in range(3001)]
    write = {
        "parquet": lambda rows: parquet(pa.Table.from_pylist(rows)),
        "orc": orc,
        "avro": avro,
        "tfrecord": tfrecord,
    }
    whole = write[kind](rows) if kind in write else PACKERS[kind](json_lines(rows).encode())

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
        (bytes(range(256)) * 9, "not text, Parquet, ORC, Avro or TFRecord"),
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

    assert kept(clean) == ROWS * (len(FORMATS) + len(PACKERS))
    assert all(file.uri.startswith(f"{bucket}/work/") for file in clean.files)


@pytest.mark.slow
def test_damage_that_only_a_spark_task_meets_fails_by_name(tmp_path, cluster):
    content = gzip.compress(CSV.encode() + b"someone,1,1\n" * 400_000, mtime=0)

    with pytest.raises(PermanentError, match="log cannot be unpacked"):
        convert(tmp_path, content[:-20], cluster=cluster)
