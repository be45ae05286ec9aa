"""Which folders of the workdir no run needs any more."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from daybreak.checks.stage import recorded_check
from daybreak.config.root import Config
from daybreak.flow.planning import Plan
from daybreak.ingest.convert import Latest
from daybreak.registry.versions import DAY_PATTERN, day_of_run
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import read_manifest
from daybreak.timeline.split import earlier_days


def files_by_folder(parent: Location, pattern: str) -> dict[str, list[Entry]]:
    """The files inside each of the parent's folders that match. Others are not Daybreak's, and are left alone."""
    return _by_folder(parent, parent.glob(f"{pattern}/*"))


def clean_files(work: Location) -> dict[str, list[Entry]]:
    """By day; or under `all`, where the logs are not filed by day."""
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
        """A run that has not ended may be between two stages. It is given up once the champion is from a later day."""
        folder, champion_day = config.work_location / "runs", day_of_run(champion) if champion else date.min
        runs = files_by_folder(folder, f"{DAY_PATTERN}-*")
        newest = max(map(day_of_run, versions), default=date.min)
        recent = date.fromordinal(max(1, newest.toordinal() - config.gc.keep_days + 1))
        kept = {
            name: read_manifest(folder / f"{name}/plan.json", Plan)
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
        """Runs come first, as their plans name clean rows."""
        work, named = self.config.work_location, set(self._named_conversions())
        stale = {work / f"runs/{name}": entries for name, entries in self.runs.items() if name not in self.kept}
        for scope, entries in clean.items():
            folder = work / f"clean/{scope}"
            is_kept = scope == "all" or self._is_needed(day_of_run(scope)) or folder in {each.parent for each in named}
            if not is_kept:
                stale[folder] = entries
            elif not self.running and (latest := read_manifest(folder / "latest.json", Latest)):
                current = {*named, folder / latest.conversion}
                conversions = {folder / name: files for name, files in _by_folder(folder, entries).items()}
                stale |= {each: files for each, files in conversions.items() if each not in current}
        return stale

    def _is_needed(self, day: date) -> bool:
        """By the window or the baseline of a recent day, of one that is running, or of the champion's if repeated."""
        reach = max(len(earlier_days(self.config, day)), self.config.check.baseline_days)
        anchors = (self.recent, self.champion_day, *self.running, *map(day_of_run, self.kept))
        return day >= self.recent or any(0 <= (anchor - day).days <= reach for anchor in anchors)

    def _named_conversions(self) -> Iterator[Location]:
        """Logs that were only touched are converted anew, while plans and checks go on naming the earlier copy."""
        work = self.config.work_location
        splits = [plan.split for plan in self.kept.values() if plan]
        paths = {portion.path for split in splits for portion in (*split.training, *split.newest)}
        days = (day_of_run(entry.location.name) for entry in (work / "checks").glob(f"{DAY_PATTERN}.json"))
        checks = (recorded_check(self.config, day) for day in days if self._is_needed(day))
        paths |= {check.sample for check in checks if check and check.sample}
        return (work / "/".join(path.split("/")[:3]) for path in paths)


def _is_open(run: str, versions: Collection[str]) -> bool:
    return not any(version.startswith(run) for version in versions)


def _by_folder(parent: Location, entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Files that lie directly in the parent are left out."""
    folders = defaultdict(list)
    for entry in entries:
        name, _, inside = entry.location.relative_to(parent).partition("/")
        if inside:
            folders[name].append(entry)
    return dict(sorted(folders.items()))
