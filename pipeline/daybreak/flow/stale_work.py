"""Which folders of the workdir no run needs any more."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date

from daybreak.checks.stage import recorded_check
from daybreak.config.root import Config
from daybreak.flow.planning import Plan
from daybreak.ingest.convert import Latest
from daybreak.registry.versions import day_of_run
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import read_manifest
from daybreak.timeline.split import earlier_days

DAY_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def files_by_folder(parent: Location, pattern: str) -> dict[str, list[Entry]]:
    """The files inside each of the parent's folders that match. Others are not Daybreak's, and are left alone."""
    folders = defaultdict(list)
    for entry in parent.glob(f"{pattern}/*"):
        folders[entry.location.relative_to(parent).partition("/")[0]].append(entry)
    return dict(sorted(folders.items()))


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

    def stale_folders(self) -> dict[Location, list[Entry]]:
        """Runs come first, as their plans name clean rows."""
        work = self.config.work_location
        stale = {work / f"runs/{name}": entries for name, entries in self.runs.items() if name not in self.kept}
        scopes = files_by_folder(work / "clean", DAY_PATTERN) | files_by_folder(work / "clean", "all")
        named = set(self._named_conversions())
        for scope, entries in scopes.items():
            folder = work / f"clean/{scope}"
            if (
                scope != "all"
                and not self._is_needed(day_of_run(scope))
                and not any(each.parent == folder for each in named)
            ):
                stale[folder] = entries
            elif not self.running and (latest := read_manifest(folder / "latest.json", Latest)):
                replaced = files_by_folder(folder, "*").items()
                stale |= {
                    folder / name: files
                    for name, files in replaced
                    if folder / name not in {*named, folder / latest.conversion}
                }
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
