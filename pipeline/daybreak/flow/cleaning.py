"""`gc`: remove old models' files from the registry, and finished work from the workdir."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from daybreak.config.root import Config
from daybreak.flow.leases import read_leases
from daybreak.flow.stale_work import Workdir, clean_files, files_by_folder
from daybreak.record import Record
from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.retention import expired_versions
from daybreak.registry.store import Registry
from daybreak.registry.versions import DAY_PATTERN, Version, day_of_run
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import read_manifest

THREADS = 8


class Removal(Record):
    uri: str
    files: int
    bytes: int


class Cleaning(Record):
    dry_run: bool
    versions: list[str]
    """Those that lose their files. Their lineage, metrics and reports stay."""
    removed: list[Removal]
    bytes: int


def collect_garbage(config: Config, dry_run: bool) -> Cleaning:
    """Safe to kill, to repeat, and to run beside runs and people's decisions."""
    # Listed before the leases are read, so that a run which starts after that has no file in the list.
    clean = clean_files(config.work_location)
    registry, leases, now = Registry(config.registry_location), read_leases(config), datetime.now(UTC)
    pointer, running = registry.pointer(), {lease.day for lease in leases.values() if lease.expires > now}
    registry.champion(pointer)
    stored = files_by_folder(registry.root / "versions", f"{DAY_PATTERN}-*")
    work = Workdir.read(config, registry.names(), pointer.champion, running)
    in_use = work.parents_in_use | {name for name in stored if day_of_run(name) in running}
    versions = [name for name in _retire(config, registry, list(stored), in_use, dry_run) if name in stored]
    doomed = {registry.folder(name): _model_files(stored[name]) for name in versions} | work.stale_folders(clean)
    doomed = {folder: entries for folder, entries in doomed.items() if entries}
    if not dry_run:
        for folder, entries in doomed.items():
            _delete(folder, entries)
        _delete_all(file for file, lease in leases.items() if lease.expires <= now)
    removed = [
        Removal(uri=folder.uri, files=len(entries), bytes=sum(entry.size for entry in entries))
        for folder, entries in doomed.items()
    ]
    versions = [name for name in versions if registry.folder(name) in doomed]
    return Cleaning(dry_run=dry_run, versions=versions, removed=removed, bytes=sum(each.bytes for each in removed))


def _retire(config: Config, registry: Registry, names: list[str], in_use: set[str], dry_run: bool) -> list[str]:
    """The pointer disowns versions before their files go, so that no rollback or force can race with the deletion."""
    with ThreadPoolExecutor(THREADS) as pool:
        found = pool.map(lambda name: read_manifest(registry.folder(name) / "version.json", Version), names)
        parents = {name: version.parent if version else None for name, version in zip(names, found, strict=True)}

    def expired(pointer: Pointer) -> set[str]:
        return set(expired_versions(parents, pointer, in_use, config.gc)) - pointer.removed

    def decide(pointer: Pointer) -> Event | None:
        return Event(action="gc", removed=tuple(sorted(fresh))) if (fresh := expired(pointer)) else None

    pointer = registry.pointer() if dry_run else registry.change(decide)
    return sorted(pointer.removed | expired(pointer) if dry_run else pointer.removed)


def _model_files(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.location.name != "version.json"]


def _delete(folder: Location, entries: list[Entry]) -> None:
    """Manifests go before what they list, and a run's plan after all that was made by it."""
    files = [entry.location for entry in entries]
    plans = [file for file in files if file == folder / "plan.json"]
    manifests = [file for file in files if file.name.endswith(".json") and file not in plans]
    for manifest in sorted(manifests, key=lambda file: file.uri.count("/")):
        manifest.delete()
    _delete_all(file for file in files if not file.name.endswith(".json"))
    _delete_all(plans)
    folder.prune()


def _delete_all(files: Iterable[Location]) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda file: file.delete(), files))
