"""Garbage collection: remove old models' files from the registry, and finished work from the workdir."""

import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

from daybreak.config.root import Config
from daybreak.ingest.convert import LatestConversion
from daybreak.record import Record
from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.retention import expired_versions, needed_files
from daybreak.registry.store import Registry
from daybreak.registry.versions import DAY_PATTERN, Version, day_of_run
from daybreak.run.bookmark import BOOKMARKS
from daybreak.run.leases import collecting, read_leases
from daybreak.run.planning import PLAN_FILE, Plan
from daybreak.run.repair import delete_folder
from daybreak.split.holdout import earlier_days
from daybreak.storage.artifacts import delete_files
from daybreak.storage.folder import LocalLocation
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import read_if_whole
from daybreak.storage.scratch import abandoned_scratch

THREADS = 8
UNFINISHED_SECONDS = 3600
"""A half-written file that has not grown for so long has lost its writer."""

Records = dict[str, Version | None]
"""By name. None where the record is missing or damaged."""


class Removal(Record):
    uri: str
    files: int
    bytes: int


class GcResult(Record):
    dry_run: bool
    versions: list[str]
    """Those that lose their files. Their lineage, metrics and reports stay, as do links that others need."""
    removed: list[Removal]
    bytes: int


def collect_garbage(config: Config, dry_run: bool) -> GcResult:
    """Remove what the config does not keep. It is safe to kill, to repeat, and to run beside runs and decisions.

    What needs no write goes first, so that a full disk has room again by the time that the pointer is written.
    """
    registry, remove = Registry(config.registry_location), _listed if dry_run else _removed
    with nullcontext() if dry_run else collecting(config.work_location):
        removed = _clear_leftovers([config.work_location, registry.root], dry_run)
        # Listed before the leases are read, so that a run which starts after that has no file in the list.
        clean = clean_files(config.work_location)
        leases, now, pointer = read_leases(config.work_location), datetime.now(UTC), registry.pointer()
        running = {lease.day for lease in leases.values() if lease.expires > now}
        registry.champion(pointer)
        stored = files_by_folder(registry.root / "versions", f"{DAY_PATTERN}-*")
        work = Workdir.read(config, registry.names(), pointer.champion, running)
        removed += [remove(folder, entries) for folder, entries in work.stale_folders(clean).items() if entries]
        delete_files(file for file, lease in leases.items() if lease.expires <= now and not dry_run)
        in_use = work.parents_in_use | {name for name in stored if day_of_run(name) in running}
        records = _read_records(registry, sorted(stored.keys() - pointer.removed))
        models = _unneeded_files(registry, stored, records, _retire(config, registry, records, in_use, dry_run))
        removed += [remove(registry.folder(name), entries) for name, entries in models.items()]
    return GcResult(dry_run=dry_run, versions=list(models), removed=removed, bytes=sum(each.bytes for each in removed))


def _listed(folder: Location, entries: list[Entry]) -> Removal:
    return Removal(uri=folder.uri, files=len(entries), bytes=sum(entry.size for entry in entries))


def _removed(folder: Location, entries: list[Entry]) -> Removal:
    delete_folder(folder, [entry.location for entry in entries])
    return _listed(folder, entries)


def _clear_leftovers(stores: Iterable[Location], dry_run: bool) -> list[Removal]:
    """Remove what killed runs have left on this machine: their temporary folders, and half-written files."""
    unfinished = (file for store in stores if isinstance(store, LocalLocation) for file in store.unfinished())
    removed = []
    for path in (*abandoned_scratch(), *unfinished):
        with suppress(FileNotFoundError):  # its writer has just finished
            if path.is_dir() or time.time() - path.stat().st_mtime > UNFINISHED_SECONDS:
                sizes = [file.lstat().st_size for file in (path, *path.rglob("*")) if not file.is_dir()]
                removed.append(Removal(uri=str(path), files=len(sizes), bytes=sum(sizes)))
                if not dry_run:
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
    return removed


def _read_records(registry: Registry, names: list[str]) -> Records:
    with ThreadPoolExecutor(THREADS) as pool:
        found = pool.map(lambda name: read_if_whole(registry.folder(name) / "version.json", Version), names)
        return dict(zip(names, found, strict=True))


def _retire(config: Config, registry: Registry, records: Records, in_use: set[str], dry_run: bool) -> list[str]:
    """Have the pointer disown versions.

    That comes before their files go, so that no rollback or force can race with the deletion.
    """
    parents = {name: version.parent if version else None for name, version in records.items()}

    def expired(pointer: Pointer) -> set[str]:
        return set(expired_versions(parents, pointer, in_use, config.gc)) - pointer.removed

    def decide(pointer: Pointer) -> Event | None:
        return Event(action="gc", removed=tuple(sorted(fresh))) if (fresh := expired(pointer)) else None

    pointer = registry.pointer() if dry_run else registry.change(decide)
    return sorted(pointer.removed | expired(pointer) if dry_run else pointer.removed)


def _unneeded_files(
    registry: Registry, stored: dict[str, list[Entry]], records: Records, retired: list[str]
) -> dict[str, list[Entry]]:
    """List each retired version's files, apart from its record and the links that other versions rest on."""
    versions = registry.root / "versions"
    files = {entry.location.relative_to(versions): entry for name in retired for entry in stored.get(name, [])}
    needed = needed_files((version for name, version in records.items() if name not in retired), files)
    unneeded = (entry for path, entry in files.items() if path not in needed and not path.endswith("/version.json"))
    return _by_folder(versions, unneeded)


def files_by_folder(parent: Location, pattern: str) -> dict[str, list[Entry]]:
    """List the files inside each of the parent's folders that match. Others are not Daybreak's, and are left alone."""
    return _by_folder(parent, parent.glob(f"{pattern}/*"))


def clean_files(work: Location) -> dict[str, list[Entry]]:
    """List the clean files by day; or under `all`, where the logs are not filed by day."""
    return files_by_folder(work / "clean", DAY_PATTERN) | files_by_folder(work / "clean", "all")


@dataclass(frozen=True)
class Workdir:
    config: Config
    runs: dict[str, list[Entry]]
    kept: dict[str, Plan | None]
    """The runs that stay."""
    versions: Collection[str]
    champion_day: date
    recent: date
    """The first of the days that are kept whole."""
    running: set[date]

    @classmethod
    def read(cls, config: Config, versions: Collection[str], champion: str | None, running: set[date]) -> "Workdir":
        """Find out which runs are in use.

        A run that has not ended may be between two stages. It is given up once the champion is from a later day.
        """
        folder, champion_day = config.work_location / "runs", day_of_run(champion) if champion else date.min
        runs = files_by_folder(folder, f"{DAY_PATTERN}-*")
        newest = max(map(day_of_run, versions), default=date.min)
        recent = date.fromordinal(max(1, newest.toordinal() - config.gc.keep_days + 1))
        kept = {
            name: read_if_whole(folder / name / PLAN_FILE, Plan)
            for name in runs
            if (day := day_of_run(name)) >= recent
            or day in running
            or (day >= champion_day and _is_open(name, versions))
        }
        return cls(config, runs, kept, versions, champion_day, recent, running)

    @property
    def parents_in_use(self) -> set[str]:
        return {
            plan.parent
            for name, plan in self.kept.items()
            if plan and plan.parent and (_is_open(name, self.versions) or day_of_run(name) in self.running)
        }

    def stale_folders(self, clean: dict[str, list[Entry]]) -> dict[Location, list[Entry]]:
        """List the workdir's folders that may go. Runs come first, as their plans name clean rows."""
        work, named = self.config.work_location, set(self._named_conversions())
        stale = {work / f"runs/{name}": entries for name, entries in self.runs.items() if name not in self.kept}
        for day, entries in files_by_folder(work / BOOKMARKS, DAY_PATTERN).items():
            if day_of_run(day) < min(self.recent, self.champion_day) and day_of_run(day) not in self.running:
                stale[work / BOOKMARKS / day] = entries
        replays = files_by_folder(work / "replays", f"{DAY_PATTERN}-*").items()
        stale |= {work / f"replays/{name}": files for name, files in replays if day_of_run(name) not in self.running}
        for scope, entries in clean.items():
            folder = work / f"clean/{scope}"
            is_kept = scope == "all" or self._is_needed(day_of_run(scope)) or folder in {each.parent for each in named}
            if not is_kept:
                stale[folder] = entries
            elif not self.running and read_if_whole(folder / "latest.json", LatestConversion):
                latest = (read_if_whole(each.location, LatestConversion) for each in folder.glob("latest*.json"))
                current = {
                    *named,
                    *(folder / name for each in latest if each for name in (each.conversion, *each.parsed)),
                }
                conversions = {folder / name: files for name, files in _by_folder(folder, entries).items()}
                stale |= {each: files for each, files in conversions.items() if each not in current}
        return stale

    def _is_needed(self, day: date) -> bool:
        """Tell whether a day is in the window or baseline of a recent day, a running one, or the champion's."""
        config = self.config
        reach = max(len(earlier_days(day, config.holdout, config.train.window_days)), config.check.baseline_days)
        reach += max(config.logs.delays.values())
        anchors = (self.recent, self.champion_day, *self.running, *map(day_of_run, self.kept))
        return day >= self.recent or any(0 <= (anchor - day).days <= reach for anchor in anchors)

    def _named_conversions(self) -> Iterator[Location]:
        """Find the conversions that are still named.

        Logs that were only touched are converted anew, while plans go on naming the earlier copy.
        """
        work = self.config.work_location
        splits = [plan.split for plan in self.kept.values() if plan]
        ranges = [row_range for split in splits for row_range in (*split.training, *split.newest)]
        paths = {each.path for each in ranges}
        paths |= {path for each in ranges for label in each.labels for path in label.files or ()}
        return (work / "/".join(path.split("/")[:3]) for path in paths)


def _is_open(run: str, versions: Collection[str]) -> bool:
    return not any(version.startswith(run) for version in versions)


def _by_folder(parent: Location, entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Group files by the parent's folder that holds them. Files that lie directly in the parent are left out."""
    folders = defaultdict(list)
    for entry in entries:
        name, _, inside = entry.location.relative_to(parent).partition("/")
        if inside:
            folders[name].append(entry)
    return dict(sorted(folders.items()))
