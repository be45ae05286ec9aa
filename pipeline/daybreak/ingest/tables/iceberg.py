"""Iceberg tables, through PyIceberg. It reads only the metadata: the files go through the Parquet reader."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

import numpy as np
import pyarrow.compute as pc
from pyiceberg.io import FileIO, InputFile
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform

from daybreak.errors import PermanentError
from daybreak.ingest.readers.layout import TableView
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate


def current_files(table: Location) -> Iterator[tuple[Location, TableView]]:
    """List the table's current files. `table` is the table's folder, or one of its metadata files."""
    newest = table if table.name.endswith(".metadata.json") else _newest_metadata(table)
    metadata = _metadata(newest)
    files, schema, specs = _Files(metadata.location, newest.parent.parent), metadata.schema(), metadata.specs()
    names = {f"#{number}": name for number in schema.field_ids if (name := schema.find_column_name(number))}
    names |= {name: name for name in names.values()}  # files that were added as they were have no field ids
    names |= {
        old: names[f"#{each.field_id}"]
        for each in metadata.name_mapping() or ()
        for old in each.names
        if f"#{each.field_id}" in names
    }
    unset = dict.fromkeys(column.name for column in schema.fields if not column.field_type.is_struct)
    deletes = cache(lambda path: read_table(files.locate(path), ["file_path", "pos"]))
    for task in DataScan(metadata, files).plan_files():
        for file in (task.file, *task.delete_files):
            _require_parquet(file, files)
        partition = {
            names[key]: _text(field.transform, schema.find_type(field.source_id), task.file.partition[at])
            for at, field in enumerate(specs[task.file.spec_id].fields)
            if isinstance(field.transform, IdentityTransform) and (key := f"#{field.source_id}") in names
        }
        own = pc.field("file_path") == task.file.file_path
        places = [np.asarray(deletes(each.file_path).filter(own)["pos"]) for each in task.delete_files]
        deleted = np.unique(np.concatenate(places)) if any(map(len, places)) else None
        yield files.locate(task.file.file_path), TableView(unset | partition, names, deleted)


def _text(transform: Any, kind: Any, value: object) -> str | None:
    return None if value is None else str(transform.to_human_string(kind, value))


def _require_parquet(file: DataFile, files: "_Files") -> None:
    if file.file_format != FileFormat.PARQUET:
        raise PermanentError(
            f"{files.locate(file.file_path)} is {file.file_format.name}, and Daybreak reads only Iceberg tables whose "
            "files are Parquet. Rewrite the table's data files."
        )


def _newest_metadata(root: Location) -> Location:
    """Find the metadata of the hinted or else the highest version. Only a catalog knows the current one for sure."""
    found = [
        (int(match[1]), file.location)
        for file in root.glob("metadata/*.metadata.json")
        if (match := re.match(r"v?(\d+)[-.]", file.location.name))
    ]
    version = max(found)[0]
    with suppress(FileNotFoundError, ValueError):
        version = int((root / "metadata/version-hint.text").read())
    while any(location.name.startswith(f"v{version + 1}.") for _, location in found):  # a hint may lag behind
        version += 1
    newest = [location for number, location in found if number == version]
    if len(newest) != 1:
        raise PermanentError(
            f"The Iceberg table {root} has {len(newest)} metadata files of version {version}. Set source.path to the "
            "metadata file that its catalog names."
        )
    # A table that is dropped and made again counts from 0 once more, among the files of the old one.
    numbers = Counter(number for number, _ in found)
    telling = {min(numbers), min((number for number in numbers if numbers[number] > 1), default=version), version}
    tables = [_metadata(location) for number, location in found if number in telling]
    latest = max(tables, key=lambda table: table.last_updated_ms)
    if latest.table_uuid != _metadata(newest[0]).table_uuid:
        raise PermanentError(
            f"{root} holds the metadata of a dropped Iceberg table beside that of a newer one. Remove the old "
            "files, or set source.path to the metadata file that the catalog names."
        )
    return newest[0]


def _metadata(file: Location) -> TableMetadata:
    return FromInputFile.table_metadata(_Input(file))


class _Input(InputFile):
    def __init__(self, file: Location) -> None:
        super().__init__(file.uri)
        self._file = file

    def __len__(self) -> int:
        return len(self._file.read())

    def exists(self) -> bool:
        return self._file.exists()

    def open(self, seekable: bool = True) -> Any:
        return self._file.open()


class _Files(FileIO):
    """Gives PyIceberg the table's files through Daybreak's storage, also where the table has been moved."""

    def __init__(self, written_at: str, root: Location) -> None:
        super().__init__()
        self._written_at, self._root = _bare(written_at).rstrip("/") + "/", root

    def locate(self, uri: str) -> Location:
        path = _bare(uri)
        return self._root / path.removeprefix(self._written_at) if path.startswith(self._written_at) else locate(path)

    def new_input(self, location: str) -> InputFile:
        return _Input(self.locate(location))

    def new_output(self, location: Any) -> NoReturn:
        raise PermissionError("Logs are only read.")

    delete = new_output


def _bare(uri: str) -> str:
    return re.sub(r"^file:/+", "/", uri)
