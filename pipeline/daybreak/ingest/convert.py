"""The convert stage: raw logs become clean Parquet, once for each day."""

from datetime import date

from daybreak import progress
from daybreak.cluster import Cluster
from daybreak.config.root import Config
from daybreak.errors import PermanentError
from daybreak.ingest import preflight
from daybreak.ingest.files import find_files, pattern_for
from daybreak.ingest.inputs import column_types, resolve_features
from daybreak.ingest.job import run_recipe, writer_for
from daybreak.ingest.manifest import CleanDay, Conversion
from daybreak.ingest.names import resolve
from daybreak.ingest.recipe import Recipe, make_recipe, names_in, shaping_of
from daybreak.ingest.sampling import with_samples
from daybreak.ingest.summary import summarise
from daybreak.ingest.survey import survey_files
from daybreak.ingest.values import ColumnType
from daybreak.record import fingerprint
from daybreak.storage.artifacts import sha256
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import Manifest, once, read_manifest

_NOTHING_IN_IT = "Its files are empty, or have no readable timestamp."


class NoRowsError(PermanentError):
    """The day has no logs."""


class Latest(Manifest):
    """Names the folder of the newest conversion."""

    conversion: str


class Converter:
    """Converts days on demand. Files that hold many days are looked at once."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        self._config, self._cluster = config, cluster
        self._done: dict[str, tuple[Location, Conversion]] = {}

    def convert(self, day: date, strict: bool) -> CleanDay:
        """With `strict`, a column that the config names must exist; without, it reads as missing."""
        source = self._config.source
        scope = day.isoformat() if source.is_daily else "all"
        if scope not in self._done:
            self._done[scope] = self._conversion(self._config.work_location / f"clean/{scope}", day, strict)
        folder, conversion = self._done[scope]
        entry = "" if source.is_daily or source.is_fixed else day.isoformat()
        if entry not in conversion.days:
            dated = sorted(filter(None, conversion.days))
            found = f"Its rows run from {dated[0]} to {dated[-1]}; choose one with --day." if dated else _NOTHING_IN_IT
            raise NoRowsError(f"{pattern_for(source.path, day)} has no rows for {day}. {found}")
        return CleanDay(day, folder, conversion, conversion.days[entry])

    def _conversion(self, scope: Location, day: date, strict: bool) -> tuple[Location, Conversion]:
        config = self._config
        pattern = pattern_for(config.source.path, day)
        files = find_files(pattern, config.folder)
        latest = read_manifest(scope / "latest.json", Latest)
        if latest and (finished := read_manifest(scope / latest.conversion / "manifest.json", Conversion)):
            # Logs that have expired since they were converted still count.
            same_files = not files or finished.inputs_id == _inputs_id(files, config.folder)
            if same_files and _serves(finished, config, strict, can_convert=bool(files)):
                return scope / latest.conversion, finished
        if not files:
            raise NoRowsError(
                f"No file matches {pattern}{'' if '://' in pattern or pattern[0] == '/' else f' in {config.folder}'}. "
                f"Check source.path, and that the logs of {day} have arrived; --day chooses another day."
            )
        recipe = self._recipe(files, day, strict)
        name = fingerprint(_inputs_id(files, config.folder), _settings_id(config), recipe.types, recipe.absent)
        conversion = once(scope / name / "manifest.json", Conversion, lambda: self._run(recipe, scope / name))
        (scope / "latest.json").write(Latest(conversion=name).to_bytes())
        return scope / name, conversion

    def _recipe(self, files: list[Entry], day: date, strict: bool) -> Recipe:
        config = self._config
        logs = survey_files(files, config.source, config.folder, names_in(config))
        if not logs.with_content:
            raise NoRowsError(f"{files[0].location} is empty, as are all the files for {day}. Wait for the logs.")
        recipe = make_recipe(config, logs, day, shaping_of(config), lenient=not strict)
        if strict:
            preflight.require_columns(recipe, in_every_file=config.source.is_daily)
        preflight.require_label(recipe)
        preflight.require_clarity(recipe)
        return recipe

    def _run(self, recipe: Recipe, folder: Location) -> Conversion:
        config, logs = self._config, recipe.logs
        writer = writer_for(recipe, folder, assigns_days=not config.source.is_daily and not config.source.is_fixed)
        side_tables = [sha256(file.location) for join in recipe.joins for file in join.survey.files]
        with progress.timed(f"convert {folder.parent.name}"):
            tallies = run_recipe(self._cluster, recipe, writer)
            days = summarise(tallies, writer.source_uris, fingerprint(_settings_id(config), side_tables))
            days = with_samples(self._cluster, folder, days)
        with_rows = {tally.source for tally in tallies}
        return Conversion(
            inputs_id=_inputs_id(logs.files, config.folder),
            settings_id=_settings_id(config),
            columns=[name for name in recipe.columns if name not in recipe.absent],
            types=recipe.types,
            absent=recipe.absent,
            is_exhaustive=all(layout.format not in ("jsonl", "tfrecord") for layout in logs.layouts),
            empty_files=[uri for index, uri in enumerate(writer.source_uris) if index not in with_rows],
            days=days,
        )


def _inputs_id(files: list[Entry], base: Location) -> str:
    return fingerprint([(file.location.relative_to(base), file.size, file.stamp) for file in files])


def _settings_id(config: Config) -> str:
    """Features are not among them: clean rows serve any model."""
    source = config.source.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)
    return fingerprint(source, list(config.source.derive), config.label, config.weight, config.timezone)


def _serves(conversion: Conversion, config: Config, strict: bool, can_convert: bool) -> bool:
    """Whether stored rows will do for this config. Where they will not, converting again explains what is amiss."""
    if not can_convert:
        return conversion.settings_id == _settings_id(config) or not strict
    if conversion.settings_id != _settings_id(config) or (strict and conversion.absent):
        return False
    for name, wanted in column_types(resolve_features(config, conversion.columns, lenient=not strict)).items():
        column = resolve(name, conversion.columns)
        if column is None and name not in conversion.absent and (strict or not conversion.is_exhaustive):
            return False
        if column in conversion.types and not _can_become(conversion.types[column], wanted, strict):
            return False
    return True


def _can_become(stored: ColumnType, wanted: ColumnType, strict: bool) -> bool:
    """Text and integers lose nothing. On the run's own day, text is still parsed anew, to reject what does not fit."""
    if stored.storage in ("integer", "boolean"):
        return wanted.storage in ("text", "number")
    return stored == wanted or (stored.storage == "text" and not strict)
