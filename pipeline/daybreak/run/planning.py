"""Decide what a run learns and from which parent. The plan is stored, so all stages and retries follow the same."""

from datetime import date

from daybreak.config.features import FeaturesConfig
from daybreak.config.root import Config
from daybreak.features.schema import SCHEMA_FILE, Schema, unfitted
from daybreak.models.gdmix.design import selected
from daybreak.models.source import code_fingerprint
from daybreak.record import fingerprint
from daybreak.registry.store import Registry
from daybreak.registry.versions import LogFile, Version
from daybreak.rows.inputs import resolve_features
from daybreak.run.window import Window
from daybreak.spark import Cluster
from daybreak.split.holdout import Boundary, Split, first_holdout_day, split_rows
from daybreak.split.lineage import untouched
from daybreak.split.reading import count_rows, newest_fraction, with_enough_positives
from daybreak.split.row_ranges import FIXED, RowRange, row_ranges_of
from daybreak.storage.manifests import Manifest, require_manifest


class Plan(Manifest):
    parent: str | None
    features: FeaturesConfig
    split: Split
    training_rows: int
    holdout_rows: int
    logs: list[LogFile]
    notes: list[str]
    code: str | None = None
    """The fingerprint of a custom model's."""


def run_name(config: Config, window: Window) -> str:
    """It names what is learnt: the day, the settings and the rows. The champion and the gate are no part of it."""
    settings = (config.features, config.model, config.train.learning_settings(), config.holdout, *_code(config))
    rows = [(clean.day, clean.manifest.data_id) for clean in window.days]
    return f"{window.days[-1].day}-{fingerprint(settings, rows)[:8]}"


def make_plan(config: Config, cluster: Cluster, registry: Registry, champion: Version | None, window: Window) -> Plan:
    today, work, notes = window.days[-1], config.work_location, []
    row_ranges = [
        row_range for clean in window.days for row_range in row_ranges_of(clean, work, config.source.is_fixed)
    ]
    features = resolve_features(config.logs, today.conversion.columns)
    selected(config.model, [feature.name for feature in features.entries])  # refuses a wrong name before any work
    parent, why_fresh = _parent(config, registry, champion, today.day)
    if parent and (change := _custom_change(config, features, parent, registry)):
        parent, why_fresh = None, change
    champion_lineage = champion.lineage if champion else []
    boundary = _boundary(config, cluster, row_ranges, FIXED if config.source.is_fixed else today.day)
    if wanted := config.holdout.min_positives:
        usable = untouched(row_ranges, champion_lineage)
        if not (moved := with_enough_positives(cluster, work, usable, boundary, config.holdout)):
            notes.append(f"The rows that the champion has not learnt have fewer than {wanted:,} positives.")
        boundary = moved or boundary
    split = split_rows(row_ranges, boundary, parent.lineage if parent else [])
    learnt = {row_range.source for row_range in split.training}
    return Plan(
        parent=parent.version if parent else None,
        features=features,
        code=next(iter(_code(config)), None),
        split=split,
        training_rows=count_rows(cluster, work, split.training),
        holdout_rows=count_rows(cluster, work, split.holdout(champion_lineage)),
        logs=[
            LogFile(day=clean.day, uri=source.uri, digest=source.digest)
            for clean in window.days
            for source in clean.manifest.sources
            if source.digest in learnt
        ],
        notes=[*notes, f"Continues from {parent.version}." if parent else f"Starts fresh: {why_fresh}."],
    )


def _boundary(config: Config, cluster: Cluster, row_ranges: list[RowRange], day: date) -> Boundary:
    if config.holdout.days:
        return Boundary(day=first_holdout_day(config, day))
    own = [row_range for row_range in row_ranges if row_range.day == day]
    return newest_fraction(cluster, config.work_location, own, config.holdout) if own else Boundary(day=day)


def _parent(config: Config, registry: Registry, champion: Version | None, day: date) -> tuple[Version | None, str]:
    """The champion's newest ancestor from an earlier day, or why there is none."""
    if config.source.is_fixed:
        return None, "the data set is fixed"
    if not config.train.warm_start:
        return None, "train.warm_start is off"
    parent = champion
    while parent and parent.day >= day:
        parent = registry.version(parent.parent) if parent.parent else None
    if parent is None:
        return None, "the champion has no ancestor from an earlier day" if champion else "there is no champion"
    if changed := config.model.differences(parent.model):
        return None, f"model.{changed[0]} has changed"
    if config.model.network and config.train.optimizer != parent.optimizer:
        return None, "train.optimizer has changed"
    return parent, ""


def _code(config: Config) -> list[str]:
    folder = config.local_folder.uri if config.local_folder else None
    return [code_fingerprint(config.model.build, folder)] if config.model.build else []


def _custom_change(config: Config, features: FeaturesConfig, parent: Version, registry: Registry) -> str | None:
    """Nothing says what the weights of a custom model stand for, so they carry over only to the very same model."""
    if not config.model.build:
        return None
    if _code(config) != [parent.code]:
        return f"the code of {config.model.build} has changed"
    before = require_manifest(registry.folder(parent.version) / "features" / SCHEMA_FILE, Schema).inputs
    now = (unfitted(feature) for feature in features.entries)
    is_same = [each.identity for each in before] == [each.identity for each in now]
    return None if is_same else "the features of a custom model have changed"
