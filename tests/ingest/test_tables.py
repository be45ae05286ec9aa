"""A table is read through its log, or refused by name: never as loose files."""

import json
import shutil
import struct
import sys
import zlib

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.types import StringType
from pyroaring import BitMap64

from daybreak.errors import PermanentError
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.uris import locate
from tests.ingest.converting import ROWS, NoCluster, column, convert, kept, parquet, put

TABLE = {"path": "table"}
WITH_SITE = {"categorical": ["user", "site"]}


def rows(*users, site="fr"):
    return pa.table(
        {"user": users, "price": [1.0] * len(users), "click": [1] * len(users), "site": [site] * len(users)}
    )


def users_and_sites(clean):
    return sorted(zip(column(clean, "user"), column(clean, "site"), strict=True), key=str)


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_delta_table_gives_its_current_rows_also_to_a_path_inside_it(tmp_path, bucket, store):
    write_deltalake(tmp_path / "table", rows("old"), partition_by="site")
    write_deltalake(tmp_path / "table", rows("ann", "bob"), mode="overwrite")
    DeltaTable(tmp_path / "table").create_checkpoint()
    write_deltalake(tmp_path / "table", rows("cy", site="a b/c"), mode="append")
    DeltaTable(tmp_path / "table").delete("user = 'bob'")
    root = locate(tmp_path / "table")
    if store == "s3":
        copy_folder(root, root := bucket / "table")

    whole, part = (convert(tmp_path, source={"path": f"{root}{end}"}, features=WITH_SITE) for end in ("", "/site=fr/*"))

    assert users_and_sites(whole) == [("ann", "fr"), ("cy", "a b/c")]
    assert users_and_sites(part) == [("ann", "fr")]


def commit(table, version, *actions):
    put(table / f"_delta_log/{version:020}.json", "".join(json.dumps(action) + "\n" for action in actions))


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_deltas_renamed_columns_and_deletion_vectors_are_followed(tmp_path, bucket, store):
    """As Databricks writes them, which `deltalake` cannot."""
    table, features = tmp_path / "table", ["columnMapping", "deletionVectors"]
    content = parquet(rows("ann", "bob", "cy").drop_columns("site").rename_columns(["c0", "c1", "c2"]))
    notes = [{"delta.columnMapping.id": at + 1, "delta.columnMapping.physicalName": f"c{at}"} for at in range(4)]
    kinds = {"user": "string", "price": "double", "click": "long", "site": "string"}
    fields = [
        {"name": name, "type": kinds[name], "nullable": True, "metadata": notes[at]} for at, name in enumerate(kinds)
    ]
    about = {"id": "t", "format": {"provider": "parquet", "options": {}}, "partitionColumns": ["site"]}
    about |= {"schemaString": json.dumps({"type": "struct", "fields": fields})}
    about |= {"configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"}}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    file = {"path": "x/a.parquet", "partitionValues": {"c3": "fr"}, "size": len(content), "dataChange": True}
    file |= {"modificationTime": 0, "stats": '{"numRecords": 3}'}
    put(table / "x/a.parquet", content)
    commit(table, 0, {"protocol": protocol}, {"metaData": about}, {"add": file})
    root = bucket / "table" if store == "s3" else locate(table)
    if store == "s3":
        copy_folder(locate(table), root)
    assert convert(tmp_path, source={"path": root.uri}, features=WITH_SITE).manifest.rows.kept == 3
    bitmap = struct.pack("<I", 1681511377) + BitMap64([1]).serialize()
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap), "cardinality": 1}
    stored = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (root / "deletion_vector_00000000-0000-0000-0000-000000000000.bin").write(stored)
    commit(table, 1, {"remove": file}, {"add": file | {"deletionVector": vector}})
    (root / f"_delta_log/{1:020}.json").write((table / f"_delta_log/{1:020}.json").read_bytes())

    clean = convert(tmp_path, source={"path": root.uri}, features=WITH_SITE)

    assert users_and_sites(clean) == [("ann", "fr"), ("cy", "fr")]


def test_a_table_that_has_lost_a_file_or_its_library_says_so(tmp_path, monkeypatch):
    for user in ("ann", "bob"):
        write_deltalake(tmp_path / "table", rows(user), mode="append")
    next((tmp_path / "table").glob("*.parquet")).unlink()

    with pytest.raises(PermanentError, match=r"lists .*parquet, which is missing"):
        convert(tmp_path, source=TABLE)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(PermanentError, match=r'pip install "daybreak\[delta\]"'):
        convert(tmp_path, source=TABLE)


@pytest.fixture
def iceberg(tmp_path):
    with InMemoryCatalog("test", warehouse=f"file://{tmp_path}/warehouse") as catalog:
        catalog.create_namespace("ads")
        yield catalog.create_table("ads.clicks", rows("ann").schema, location=f"file://{tmp_path}/table")


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_an_iceberg_table_gives_its_current_rows_under_its_current_names_after_a_move(tmp_path, bucket, iceberg, store):
    iceberg.append(rows("old"))
    pinned = iceberg.metadata_location.rpartition("/")[2]
    iceberg.overwrite(rows("ann", "bob"))
    iceberg.delete("user = 'bob'")
    with iceberg.update_schema() as schema:
        schema.rename_column("site", "country")
    with iceberg.update_schema() as schema:
        schema.add_column("site", StringType())
    copy_folder(locate(tmp_path / "table"), root := bucket / "moved" if store == "s3" else locate(tmp_path / "moved"))
    shutil.rmtree(tmp_path / "table")

    clean = convert(tmp_path, source={"path": root.uri}, features={"categorical": ["user", "site", "country"]})

    assert (users_and_sites(clean), column(clean, "country")) == ([("ann", None)], ["fr"])
    assert column(convert(tmp_path, source={"path": f"{root}/metadata/{pinned}"}), "user") == ["old"]


def test_a_dropped_iceberg_table_is_not_taken_for_the_one_that_replaced_it(tmp_path, iceberg):
    for _ in range(2):
        iceberg.append(rows("old"))
    iceberg.catalog.drop_table("ads.clicks")
    again = iceberg.catalog.create_table("ads.clicks", rows("ann").schema, location=iceberg.location())
    again.append(rows("ann"))

    with pytest.raises(PermanentError, match="a dropped Iceberg table"):
        convert(tmp_path, source=TABLE)
    for user in ("bob", "cy"):
        again.append(rows(user))
    assert sorted(column(convert(tmp_path, source=TABLE), "user")) == ["ann", "bob", "cy"]


def test_a_version_hint_that_lags_behind_loses_no_rows(tmp_path, iceberg):
    for user in ("ann", "bob"):
        iceberg.append(rows(user))
    for number, file in enumerate(sorted(tmp_path.glob("table/metadata/*.metadata.json")), 1):
        file.rename(file.with_name(f"v{number}.metadata.json"))
    put(tmp_path / "table/metadata/version-hint.text", "2")

    assert sorted(column(convert(tmp_path, source=TABLE), "user")) == ["ann", "bob"]


def test_what_databricks_has_overwritten_or_not_committed_is_left_out(tmp_path):
    writes = {"overwritten": 1, "ann": 2, "retried": 2, "unfinished": 3, "bob": 4}
    names = {user: f"part-00000-tid-{write}-{user}-c000.snappy.parquet" for user, write in writes.items()}
    for user, name in names.items():
        put(tmp_path / "table" / name, parquet(rows(user)))
    for write in (1, 2, 3):  # the markers of the fourth have been cleaned up
        put(tmp_path / f"table/_started_{write}", "")
    put(tmp_path / "table/_committed_1", json.dumps({"added": [names["overwritten"]], "removed": []}))
    put(tmp_path / "table/_committed_2", json.dumps({"added": [names["ann"]], "removed": [names["overwritten"]]}))

    assert column(convert(tmp_path, source=TABLE), "user") == ["ann", "bob"]


def test_icebergs_position_deletes_are_followed(tmp_path, iceberg):
    """As Spark and Athena write them, which PyIceberg cannot."""
    from pyiceberg import manifest

    iceberg.append(rows("ann", "bob", "cy"))
    snapshot, (task,) = iceberg.current_snapshot(), iceberg.scan().plan_files()
    path = put(
        tmp_path / "table/data/deletes.parquet", parquet(pa.table({"file_path": [task.file.file_path], "pos": [1]}))
    )
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=task.file.partition,
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )

    class DeletesWriter(manifest.ManifestWriterV2):
        def content(self):
            return manifest.ManifestContent.DELETES

    output, before = iceberg.io.new_output(f"{tmp_path}/table/metadata/deletes.avro"), snapshot.manifests(iceberg.io)
    with DeletesWriter(iceberg.spec(), iceberg.schema(), output, snapshot.snapshot_id, "null") as writer:
        writer.add(manifest.ManifestEntry.from_args(status=manifest.ManifestEntryStatus.ADDED, data_file=deletes))
    listing = iceberg.io.new_output(snapshot.manifest_list)
    with manifest.write_manifest_list(2, listing, snapshot.snapshot_id, None, 1, "null") as lister:
        lister.add_manifests([*before, writer.to_manifest_file()])

    assert column(convert(tmp_path, source=TABLE), "user") == ["ann", "cy"]


def test_a_streaming_jobs_uncommitted_files_are_left_out(tmp_path):
    for name in ("part-0", "part-1", "part-2"):
        put(tmp_path / f"table/day=1/{name}", parquet(pa.Table.from_pylist(ROWS)))
    put(tmp_path / "table/_spark_metadata/9.compact", 'v1\n{"path": "s3a://ads/day=1/part-0", "action": "add"}')
    put(tmp_path / "table/_spark_metadata/10", 'v1\n{"path": "s3a://ads/day=1/part-2", "action": "add"}')

    assert kept(convert(tmp_path, source={"path": "table/day=1"})) == ROWS * 2


@pytest.mark.parametrize(
    ("sign", "kind"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("day=1/delete_delta_0000002_0000002_0000/bucket_00000", "Hive ACID"),
    ],
)
def test_a_table_of_another_format_is_refused_by_name(tmp_path, sign, kind):
    put(tmp_path / "table/day=1/a.parquet", parquet(pa.Table.from_pylist(ROWS)))
    put(tmp_path / "table" / sign, "{}")

    with pytest.raises(PermanentError, match=f"a {kind} table"):
        convert(tmp_path, source={"path": "table/day=1"}, cluster=NoCluster())
