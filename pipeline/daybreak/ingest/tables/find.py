"""Find the data that a path stands for: loose files as they lie, and a table's files through its log."""

import glob
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib import import_module
from urllib.parse import unquote

from daybreak.errors import DaybreakError, PermanentError
from daybreak.ingest.files import find_files, split_pattern
from daybreak.ingest.readers.layout import TableView
from daybreak.storage.location import Entry, Location

_MARKERS = {
    "Delta": "_delta_log/0*",
    "Iceberg": "metadata/[v0-9]*.metadata.json",
    "Spark streaming": "_spark_metadata/[0-9]*",
    "Hudi": ".hoodie/hoodie.properties",
    "Paimon": "snapshot/snapshot-[0-9]*",
    "Lance": "_versions/*.manifest",
}
_LIBRARIES = {"Delta": "deltalake", "Iceberg": "pyiceberg"}
_TOLD_BY_NAMES = {
    "Hive ACID": r"/((delete_)?delta_\d{7,}_\d{7,}|base_\d{7,})(_v?\d+)?/",
    "DuckLake": r"/ducklake-[-\w]+\.parquet$",
}
_MAY_BE_IN_A_TABLE = re.compile(r"^part-|\.(parquet|orc|avro|lance|metadata\.json)$")
_FOLDERS_PROBED = 32
"""Of a path's folders, evenly spread. Each costs a few requests, and a year of hours has thousands."""
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class TableEntry(Entry):
    """A file of a table."""

    view: TableView


def view_of(file: Entry) -> TableView:
    """Give what a file's table adds to it; or else its folders, whose names such as country=DE are columns."""
    if isinstance(file, TableEntry):
        return file.view
    pairs = [map(unquote, found) for found in re.findall(r"([^/=]+)=([^/]*)(?=/)", file.location.uri)]
    return TableView({name: None if value == _NO_VALUE else value for name, value in pairs})


def find_data(pattern: str, base: Location) -> list[Entry]:
    """List the files that match and are current. The path may name a table, or folders and files inside one."""
    loose, found = find_files(pattern, base), list[Entry]()
    folder, rest = split_pattern(pattern, base)
    absolute = f"{glob.escape(folder.uri.rstrip('/'))}/{rest}"
    for kind, sign in _TOLD_BY_NAMES.items():
        for file in (file for file in loose if re.search(sign, file.location.uri)):
            raise _unread(file.location.parent, kind)
    while tables := _tables_around(loose):
        for root, kind in tables.items():
            inside = {file.location: file for file in loose if file.location.uri.startswith(f"{root}/")}
            found += _current(root, kind, inside, absolute) if inside else []
            loose = [file for file in loose if file.location not in inside]
            # Logs of another format that merely lie below a table's folder are not its files.
            if not _covers(absolute, root):
                found += [file for file in inside.values() if not _MAY_BE_IN_A_TABLE.search(file.location.name)]
    return sorted(_without_superseded([*found, *loose]))


def _without_superseded(files: list[Entry]) -> list[Entry]:
    """Leave out what Databricks has overwritten or not yet committed. Markers beside its files tell."""
    writes = {file.location: match[1] for file in files if (match := re.search(r"-tid-(\d+)-", file.location.name))}
    folders = list({location.parent for location in writes})
    with ThreadPoolExecutor(8) as pool:
        commits = dict(zip(folders, pool.map(_commits_in, folders), strict=True))

    def is_current(location: Location) -> bool:
        added, removed = commits.get(location.parent, ({}, set()))
        return location.name not in removed and location.name in added.get(writes.get(location, ""), [location.name])

    return [file for file in files if isinstance(file, TableEntry) or is_current(file.location)]


def _commits_in(folder: Location) -> tuple[dict[str, set[str]], set[str]]:
    """Read the names that each of Databricks's writes to a folder has added, and those that any has removed."""
    added = {file.location.name.removeprefix("_started_"): set[str]() for file in folder.glob("_started_*")}
    removed: set[str] = set()
    for marker in (file.location for file in folder.glob("_committed_*")):
        try:
            commit = json.loads(marker.read())
            added[marker.name.removeprefix("_committed_")] = set(commit["added"])
            removed.update(commit["removed"])
        except (ValueError, KeyError) as error:
            raise PermanentError(f"{marker} is damaged ({error!r}). Restore it.") from None
    return added, removed


def _tables_around(files: Sequence[Entry]) -> dict[Location, str]:
    """Find the tables that these files lie in, the innermost first."""
    parents = sorted({file.location.parent for file in files if _MAY_BE_IN_A_TABLE.search(file.location.name)})
    probed = [*parents[:: len(parents) // _FOLDERS_PROBED + 1], *parents[-1:]]
    folders = sorted({folder for parent in probed for folder in _upwards(parent)}, reverse=True)
    with ThreadPoolExecutor(8) as pool:
        return {folder: kind for folder, kind in zip(folders, pool.map(_kind_of, folders), strict=True) if kind}


def _upwards(folder: Location) -> Iterator[Location]:
    while not folder.uri.endswith("/"):
        yield folder
        folder = folder.parent


def _kind_of(folder: Location) -> str | None:
    with suppress(PermanentError):  # a policy may allow no listing above the logs
        return next((kind for kind, marker in _MARKERS.items() if any(folder.glob(marker))), None)
    return None


def _current(root: Location, kind: str, listed: dict[Location, Entry], pattern: str) -> Iterator[Entry]:
    if kind == "Spark streaming":
        names = _committed_names(root)
        yield from (file for file in listed.values() if file.location.name in names)
        return
    pinned = max(listed) if pattern.endswith(".metadata.json") else None
    is_whole = _covers(pattern, root)
    for location, view in _views(root, kind, pinned).items():
        if location in listed:
            yield _with_view(listed[location], view)
        elif is_whole or _matches(location, pattern):
            if not (file := next(location.parent.glob(glob.escape(location.name)), None)):
                raise PermanentError(f"The {kind} table {root} lists {location}, which is missing. Restore it.")
            yield _with_view(file, view)


def _with_view(file: Entry, view: TableView) -> TableEntry:
    """Attach a table's view to its file.

    Deleting rows may leave their file as it was, so they are part of its stamp.
    """
    deleted = "" if view.deleted is None else hashlib.sha256(view.deleted.tobytes()).hexdigest()
    entry = TableEntry(file.location, file.size, file.stamp + deleted)
    entry.view = view
    return entry


def _covers(pattern: str, root: Location) -> bool:
    """Tell whether a pattern stands for a whole table."""
    return pattern.endswith(".metadata.json") or _matches(root / "any", pattern)


def _matches(location: Location, pattern: str) -> bool:
    parts, wanted = location.uri.split("/"), pattern.split("/")
    return len(parts) >= len(wanted) and all(map(fnmatchcase, parts, wanted))


def _views(root: Location, kind: str, pinned: Location | None) -> dict[Location, TableView]:
    if kind not in _LIBRARIES:
        raise _unread(root, kind)
    try:
        import_module(_LIBRARIES[kind])
    except ImportError:
        raise PermanentError(
            f'{root} is in {kind} format, which needs {_LIBRARIES[kind]}: pip install "daybreak[{kind.lower()}]".'
        ) from None
    try:
        return dict(import_module(f"daybreak.ingest.tables.{kind.lower()}").current_files(pinned or root))
    except DaybreakError:
        raise
    except Exception as error:  # the libraries have no common class for a log that is damaged or too new
        raise PermanentError(f"The {kind} table {root} cannot be read: {error!s:.500}. Repair or export it.") from None


def _committed_names(root: Location) -> set[str]:
    """List the files that a streaming job has committed. A batch that failed leaves others, whose rows come again."""
    batches = {file.location.name: file.location for file in root.glob(_MARKERS["Spark streaming"])}
    numbers = {name: int(match[1]) for name in batches if (match := re.fullmatch(r"(\d+)(\.compact)?", name))}
    compacted = max((number for name, number in numbers.items() if name.endswith(".compact")), default=0)
    lines = (line for name in numbers if numbers[name] >= compacted for line in batches[name].read().splitlines()[1:])
    try:
        return {unquote(json.loads(line)["path"]).rpartition("/")[2] for line in lines}
    except (ValueError, KeyError) as error:
        raise PermanentError(f"{root}/_spark_metadata is damaged ({error!r}). Restore it.") from None


def _unread(root: Location, kind: str) -> PermanentError:
    return PermanentError(
        f"{root} belongs to a {kind} table, which Daybreak does not read: as loose files it would give replaced and "
        "deleted rows too. Export it as Parquet, Delta or Iceberg."
    )
