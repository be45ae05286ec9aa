"""Delta tables, through `deltalake`. It reads only the log: the files go through the Parquet reader."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from daybreak.errors import PermanentError
from daybreak.ingest.readers.layout import TableView
from daybreak.storage.folder import LocalLocation
from daybreak.storage.location import Location
from daybreak.storage.uris import locate

_UNDERSTOOD = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def current_files(root: Location) -> Iterator[tuple[Location, TableView]]:
    with _log_on_disk(root) as folder:
        table = DeltaTable(folder)
        features = set(table.protocol().reader_features or ())
        if unknown := features - _UNDERSTOOD:
            raise PermanentError(
                f"The Delta table {root} uses {min(unknown)}, which Daybreak does not read. Export it."
            )
        deleted = dict(_deleted_rows(table, root, folder)) if "deletionVectors" in features else {}
        leaves = list(_leaves(json.loads(table.schema().to_json()), "", ""))
        is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        names = {key: name for name, keys in leaves for key in keys} if is_mapped else None
        files = pa.table(table.get_add_actions(flatten=True))
    columns = [name for name in files.column_names if name.startswith("partition.")]
    values = {name.removeprefix("partition."): files[name].cast(pa.string()).to_pylist() for name in columns}
    for at, path in enumerate(map(unquote, files["path"].to_pylist())):
        partition = {name: None for name, _ in leaves} | {
            (names or {}).get(key, key): values[key][at] for key in values
        }
        location = locate(path.replace("file:/", "/", 1), root)
        yield location, TableView(partition, names, deleted.get(location.name))


@contextmanager
def _log_on_disk(root: Location) -> Iterator[Path]:
    """Give a local folder that holds the table's log.

    A log in S3 is copied from its last checkpoint on, so that credentials are resolved in one way only.
    """
    if isinstance(root, LocalLocation):
        yield root.path
        return
    first = 0
    with suppress(FileNotFoundError):
        first = json.loads((root / "_delta_log/_last_checkpoint").read())["version"]
    with tempfile.TemporaryDirectory(prefix="daybreak-") as folder:
        for file in (root / "_delta_log").walk():
            if not (version := file.location.name[:20]).isdigit() or int(version) >= first:
                _copy(file.location, root, Path(folder))
        yield Path(folder)


def _copy(file: Location, root: Location, folder: Path) -> None:
    if ".." not in (path := file.relative_to(root)).split("/"):
        (locate(folder) / path).write(file.read())


def _deleted_rows(table: DeltaTable, root: Location, folder: Path) -> Iterator[tuple[str, Any]]:
    for file in () if isinstance(root, LocalLocation) else root.glob("**/deletion_vector_*.bin"):
        _copy(file.location, root, folder)
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for path, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            yield unquote(path).rpartition("/")[2], np.flatnonzero(~np.asarray(kept.values))


def _leaves(struct: Any, prefix: str, stored_prefix: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """List each column's dotted name, with the name and the field id under which files store it."""
    for field in struct["fields"]:
        name, notes = prefix + field["name"], field["metadata"]
        stored = stored_prefix + notes.get("delta.columnMapping.physicalName", field["name"])
        if isinstance(field["type"], dict) and field["type"]["type"] == "struct":
            yield from _leaves(field["type"], f"{name}.", f"{stored}.")
        else:
            yield name, (stored, f"#{notes.get('delta.columnMapping.id')}")
