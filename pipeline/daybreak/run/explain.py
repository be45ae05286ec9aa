"""Explain a stored version: find its holdout again, and measure what each feature is worth there."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from daybreak import progress
from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.evaluation.grouping import user_column
from daybreak.evaluation.importance import THOROUGH, Importances, permutation_importance
from daybreak.evaluation.scoring import StoredModel
from daybreak.features.history.state import HISTORY
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest.convert import Converter
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.unlabelled import as_learnt
from daybreak.models.kinds import kind_of
from daybreak.registry.versions import Version
from daybreak.run.history import Historian
from daybreak.run.leases import running
from daybreak.run.repair import scratch_folder
from daybreak.run.resources import Resources
from daybreak.split.lineage import untouched
from daybreak.split.ordering import Ordering
from daybreak.split.reading import count_rows
from daybreak.split.row_ranges import RowRange
from daybreak.split.slow_labels import mature_ranges
from daybreak.storage.manifests import require_manifest


class Explained(Importances):
    """What `explain` found, for the main task and then for each by name."""

    version: str
    group_by: str | None
    """The id whose repeats the intervals allow for."""
    tasks: dict[str, Importances]


def explain(version: Version, logs: LogsConfig, group_by: str | None, resources: Resources) -> Explained:
    """Measure a version's features. Its rows are made as it knew them, whatever the config has become since."""
    cluster, work = resources.cluster, resources.work
    model = StoredModel(
        resources.registry.verified(version, "saved_model", "features", HISTORY), kind_of(version.model)
    )
    features = require_manifest(model.folder / "features" / SCHEMA_FILE, Schema).features
    own = as_learnt(logs, version.shaping, features, version.day)
    own = replace(
        own,
        source=own.source.model_copy(update={"filter": version.meaning.filter}),
        tasks=version.meaning.all_tasks,
        weight=version.meaning.weight,
    )
    with running(work, version.day), scratch_folder(work, version.day) as scratch:
        holdout = _holdout(version, own, resources)
        model = Historian(resources, own, scratch).prepare(model, holdout)
        files = [work / row_range.path for row_range in holdout]
        group_by = group_by or user_column([each.name for each in features.categorical], files)
        with progress.timed(f"shuffle each of {len(features.entries)} features"):
            rows = count_rows(cluster, work, holdout)
            found = permutation_importance(cluster, work, holdout, rows, model, version.tasks, group_by, THOROUGH)
    if (main := version.tasks[0]).name not in found:
        raise PermanentError(
            f"{version.version} has no {main.metrics.ranking.noun} on the {rows:,} rows that it has not learnt: their "
            "labels are all the same, or their logs have changed since. Name another version with --version."
        )
    tasks = found if version.meaning.tasks else {}
    return Explained(**dict(found[main.name]), version=version.version, group_by=group_by, tasks=tasks)


def _holdout(version: Version, logs: LogsConfig, resources: Resources) -> list[RowRange]:
    """Find the rows from the last that a version learnt to the end of its day, and those kept back for slow tasks."""
    converter, is_fixed = Converter(logs, resources.work, resources.cluster, is_guest=True), logs.source.is_fixed
    days = [converter.convert(version.day, strict=False)]
    newest_learnt = version.day if is_fixed else max(entry.day for entry in version.lineage)
    earlier = {version.day - timedelta(back) for back in range(1, (version.day - newest_learnt).days + 1)}
    first_reserve = version.day - timedelta(max(logs.delays.values()))
    earlier |= {entry.day for entry in version.lineage if first_reserve <= entry.day < version.day}
    for day in sorted(earlier, reverse=True):
        with suppress(NoRowsError):
            days.append(converter.convert(day, strict=False))
    rows = mature_ranges(days, logs, converter, resources.work)
    return untouched(rows, version.lineage_under(Ordering.of(logs.source, logs.timezone, version.meaning), rows))
