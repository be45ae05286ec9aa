"""Plan a run: what it learns, from which parent, and what it is judged on. It is stored once, for all later stages."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from daybreak.checks.normal import Refusal, Rulings
from daybreak.config.export import TablesPlace
from daybreak.config.features import USUAL_MIN_COUNT, FeaturesConfig
from daybreak.config.gate import HoldoutConfig
from daybreak.config.models import AnyModel
from daybreak.config.training import TrainConfig
from daybreak.evaluation.gate import CLEARLY
from daybreak.evaluation.metrics import Comparison
from daybreak.evaluation.second_look import Look
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest.manifest import CleanDay, DayReference, SlowDay
from daybreak.models.kinds import kind_of
from daybreak.record import Record, fingerprint
from daybreak.registry.store import Registry
from daybreak.registry.versions import LogFile, Version
from daybreak.rows.meaning import Meaning
from daybreak.run.resources import Resources
from daybreak.run.window import about_slow, describe_refusal
from daybreak.split.holdout import Boundary, Split, earlier_days, first_holdout_day, split_rows
from daybreak.split.lineage import Learnt, awaiting, untouched
from daybreak.split.ordering import Ordering
from daybreak.split.reading import count_rows, newest_fraction, with_enough_positives
from daybreak.split.row_ranges import FIXED, Cutoff, RowRange
from daybreak.split.slow_labels import RESERVE_SHARE, labelled_ranges, reserved_days
from daybreak.storage.manifests import Manifest, read_manifest
from daybreak.tasks.task import ONE_TASK, AnyTask
from daybreak.training.job import INDEX_FILE, IndexSummary

PLAN_FILE = "plan.json"


class RunSettings(Record):
    """The part of a config that decides what is learnt."""

    features: FeaturesConfig
    """With patterns replaced by the day's columns."""
    model: AnyModel
    train: TrainConfig
    holdout: HoldoutConfig
    meaning: Meaning
    ordering: Ordering
    origins: dict[str, str]
    """`joined` or `derived`, for the inputs that are not columns of the logs."""
    code: str | None
    """A fingerprint of the user's code that makes the model, if any does."""
    tables: TablesPlace = "inside"
    tasks: tuple[AnyTask, ...] = ONE_TASK
    """The main one first."""
    score: str | None = None
    """The output `score`, as arithmetic over the tasks."""
    delays: dict[str, int] = {}  # noqa: RUF012 - pydantic copies it
    """By slow task, how many days late its labels are."""


class RunRequest(Record):
    """What a run is asked to do. It follows from the config and the logs, whatever the registry holds."""

    name: str
    days: list[DayReference]
    settings: RunSettings
    slow: list[SlowDay] = []  # noqa: RUF012 - pydantic copies it

    @property
    def day(self) -> date:
        return self.days[-1].day

    @property
    def first_day(self) -> date:
        """Give the oldest day of its window, whether or not that has logs."""
        settings = self.settings
        return earlier_days(self.day, settings.holdout, settings.train.window_days, settings.delays)[0]

    def matured_on(self, refused: Mapping[date, Refusal]) -> dict[SlowDay, Refusal]:
        """Refuse too the slow labels that came with these days. Where models got worse, either may be the cause."""
        due = {each: each.day + timedelta(self.settings.delays[each.tasks[0]]) for each in self.slow}
        return {
            each: Refusal(data_id=each.data_id, reason=f"Its labels came with {day}. {refused[day].reason}")
            for each, day in due.items()
            if day in refused
        }


class Plan(Manifest):
    """What is decided for a request. Format 1 stores no more than this."""

    format_version: int = 2
    parent: str | None
    split: Split
    training_rows: int = 0
    holdout_rows: int = 0
    logs: list[LogFile]
    notes: list[str]


class Review(Record):
    """What the second look has decided for a run."""

    looks: list[Look] = []  # noqa: RUF012 - pydantic copies it
    refused: dict[date, Refusal] = {}  # noqa: RUF012
    """The window's days that it leaves out."""
    undoes: tuple[str, ...] = ()
    """A bad champion and its successors, for the `reason` given. The run continues from `base` instead, if any."""
    reason: str = ""
    base: str | None = None
    usual: Comparison | None = None
    """How recent champions have done on their own holdouts."""
    is_stale: bool = False
    """The champion is so old that the world may have moved on."""
    min_positives: int = 0
    """The holdout is extended to hold so many, so that a small day can be judged."""

    @property
    def notes(self) -> list[str]:
        blamed = [self.reason] if self.reason and not self.refused else []
        return [*blamed, *(describe_refusal(day, refusal) for day, refusal in sorted(self.refused.items()))]

    def expected_of(self, champion: Version, found: Comparison) -> Comparison | None:
        """Give the result from which a fall would point at the data. None where it would point at the champion.

        No change of the world makes an old champion rank the wrong way round, so that still points at the data.
        """
        ranking = found.of_champion(found.metrics.ranking.name)
        is_inverted = ranking and ranking.value + CLEARLY * ranking.error < 0.5
        is_excused = champion.version in self.undoes or (self.is_stale and not is_inverted)
        return None if is_excused else self.usual or champion.evaluation


class Run(Plan, RunRequest):
    """A run's days, settings, parent and split."""

    review: Review = Review()
    lineage_start: date | None = None
    """Where set, the split's lineage leaves out what the parent had learnt before this day."""

    def reviewed(self, rulings: Rulings) -> Rulings:
        """Add to the checks' rulings what the second look has refused."""
        slow = dict(rulings.slow)
        for each, refusal in self.matured_on(self.review.refused).items():
            delay = self.settings.delays[each.tasks[0]]
            slow[delay] = slow[delay].refusing({each.day: refusal})
        return rulings.refusing(self.review.refused).model_copy(update={"slow": slow})

    def holdout(self, champion: Version | None) -> list[RowRange]:
        """Find the newest rows that neither the candidate nor this champion has learnt."""
        return self.split.holdout(champion.lineage_under(self.settings.ordering, self.split.newest) if champion else [])


class Ancestor(NamedTuple):
    """The champion's newest ancestor from a day before the run's, which may be the champion itself."""

    version: Version
    schema: Schema | None
    penalty: float | None = None
    """That under which its embeddings were learnt."""


def run_name(
    features: FeaturesConfig, settings: RunSettings, days: Sequence[DayReference], slow: Sequence[SlowDay] = ()
) -> str:
    """Name what is learnt: the day, the settings and the rows. The champion and the gate are no part of it.

    `features` are as the config has them, with their patterns.
    """
    code = [settings.code] if settings.code else []
    features = features.replacing_min_count(USUAL_MIN_COUNT, None)  # format 1 gave both one name
    form: list[str] = [settings.tables] if settings.tables != "inside" else []
    form += [fingerprint(settings.tasks, settings.score)] if settings.tasks != ONE_TASK else []
    learning = (features, settings.model, settings.train.learning_settings(), settings.holdout, *code, *form)
    return f"{days[-1].day}-{fingerprint(learning, [(each.day, each.data_id) for each in (*days, *slow)])[:8]}"


def plan_run(
    request: RunRequest,
    days: Sequence[CleanDay],
    rows: Sequence[RowRange],
    boundary: Boundary,
    ancestor: Ancestor | None,
    reserves: Mapping[date, Cutoff | None] = {},
) -> Run:
    """Decide on the parent and the split. Nothing is read or written, so the rows are left to be counted."""
    why_fresh = _why_fresh(request.settings, ancestor)
    parent = None if why_fresh or not ancestor else ancestor.version
    split = split_rows(rows, boundary, _inherited(request.settings, parent, rows) if parent else [], reserves)
    learnt = {row_range.source for row_range in split.training}
    # Were each version to repeat all that its parents have learnt, records would grow with the square of time.
    start = request.first_day if parent else date.min
    lineage = [entry for entry in split.lineage if entry.day >= start]
    is_whole = lineage == split.lineage and not (parent and parent.lineage_start)
    return Run(
        **dict(request),
        parent=parent.version if parent else None,
        split=split.model_copy(update={"lineage": lineage}),
        lineage_start=None if is_whole else start,
        logs=[
            LogFile(day=clean.day, uri=source.uri, digest=source.digest)
            for clean in days
            for source in clean.manifest.sources
            if source.digest in learnt
        ],
        notes=[f"Continues from {parent.version}." if parent else f"Starts fresh: {why_fresh}."],
    )


def make_run(
    request: RunRequest,
    days: Sequence[CleanDay],
    champion: Version | None,
    resources: Resources,
    review: Review | None = None,
) -> Run:
    """Look up and measure what `plan_run` needs, and count the rows of its answer."""
    cluster, work, settings = resources.cluster, resources.work, request.settings
    is_fixed, notes = settings.ordering.days_by == "nothing", list[str]()
    review = review or Review()
    days = [clean for clean in days if clean.day not in review.refused]
    suspect = request.matured_on(review.refused)
    notes += [about_slow(each.tasks, describe_refusal(each.day, refusal)) for each, refusal in suspect.items()]
    slow = [each for each in request.slow if each not in suspect]
    rows = labelled_ranges(days, slow, settings.meaning, settings.delays, work, is_fixed)
    boundary = _boundary(resources, rows, FIXED if is_fixed else request.day, settings.holdout)
    if wanted := max(settings.holdout.min_positives, review.min_positives):
        holdout = settings.holdout.model_copy(update={"min_positives": wanted})
        usable = untouched(rows, champion.lineage_under(settings.ordering, rows) if champion else [])
        if not (moved := with_enough_positives(cluster, work, usable, boundary, holdout)):
            notes.append(f"The rows that the champion has not learnt have fewer than {wanted:,} positives.")
        boundary = moved or boundary
    base = champion if not review.undoes else resources.registry.version(review.base) if review.base else None
    ancestor = _ancestor(resources.registry, base, request) if settings.train.warm_start else None
    run = plan_run(request, days, rows, boundary, ancestor, _reserves(resources, request, rows, boundary))
    notes += _unjudged(settings, run.holdout(champion))
    counts = {
        "training_rows": count_rows(cluster, work, run.split.training),
        "holdout_rows": count_rows(cluster, work, run.holdout(champion)),
    }
    return run.model_copy(update=counts | {"review": review, "notes": [*review.notes, *notes, *run.notes]})


def stored_run(request: RunRequest, resources: Resources) -> Run | None:
    """Read the run that was planned for this request, if one was."""
    return read_manifest(resources.folder_of(request.name) / PLAN_FILE, Run, defaults=dict(request))


def ancestry(registry: Registry, version: Version | None) -> Iterator[Version]:
    """Yield a version, its parent, and so on."""
    while version:
        yield version
        version = registry.version(version.parent) if version.parent else None


def _inherited(settings: RunSettings, parent: Version, rows: Sequence[RowRange]) -> list[Learnt]:
    """Give the parent's lineage. An added task starts with the new rows, but a slow one with all mature rows."""
    added = settings.delays.keys() - settings.meaning.counterparts(parent.meaning).keys()
    return awaiting(parent.lineage_under(settings.ordering, rows), [settings.meaning.task_id(each) for each in added])


def _reserves(
    resources: Resources, request: RunRequest, rows: Sequence[RowRange], boundary: Boundary
) -> dict[date, Cutoff | None]:
    """Find where each day's reserve starts: the rows that stay unlearnt until the slow tasks are judged on them."""
    holdout, days = request.settings.holdout, reserved_days(request.day, request.settings.delays, request.slow)
    share = holdout.model_copy(update={"fraction": RESERVE_SHARE * holdout.fraction})
    return {
        day: newest_fraction(resources.cluster, resources.work, own, share).cutoff
        for day in days
        if request.first_day < day < boundary.day and (own := [each for each in rows if each.day == day])
    }


def _unjudged(settings: RunSettings, holdout: Sequence[RowRange]) -> list[str]:
    known = {label.column for each in holdout for label in each.labels if label.state == "known"}
    return [
        f"{task} is not judged, as no rows that both models have left unlearnt have its label yet. It is known "
        f"{delay} day{'s' * (delay > 1)} after a day's own run."
        for task, delay in settings.delays.items()
        if settings.meaning.columns[task] not in known
    ]


def _why_fresh(settings: RunSettings, ancestor: Ancestor | None) -> str | None:
    """Say why a run cannot continue from the ancestor."""
    model = settings.model
    if settings.ordering.days_by == "nothing":
        return "the data set is fixed"
    if not settings.train.warm_start:
        return "train.warm_start is off"
    if ancestor is None:
        return "there is no champion from an earlier day"
    parent, schema, penalty = ancestor
    if not settings.ordering.has_same_days(parent.row_ordering):
        return "rows are now dealt into days in another way"
    if (settings.meaning.tasks or parent.meaning.tasks) and not settings.meaning.counterparts(parent.meaning):
        return "it has no task in common with the champion"
    if changed := model.differences(parent.model):
        return f"model.{changed[0]} has changed"
    if model.network and settings.train.optimizer != parent.optimizer:
        return "train.optimizer has changed"
    if model.network and settings.train.fixed_penalty and not penalty:
        return "train.penalty is set, and the champion was learnt without one"
    if settings.code != parent.code:
        return "the model's code has changed"
    if schema and not schema.is_for(settings.features) and not kind_of(model).adapts_to_features(model):
        return "the features have changed, and this kind of model cannot adapt to that"
    return None


def _ancestor(registry: Registry, champion: Version | None, request: RunRequest) -> Ancestor | None:
    found = next((version for version in ancestry(registry, champion) if version.day < request.day), None)
    if found is None:
        return None
    schema = read_manifest(registry.folder(found.version) / "features" / SCHEMA_FILE, Schema)
    return Ancestor(registry.with_lineage(found, request.first_day), schema, penalty_of(registry, found))


def penalty_of(registry: Registry, version: Version) -> float | None:
    """Read the penalty under which a version's embeddings were learnt, if there was one."""
    index = registry.folder(version.version) / "checkpoint" / INDEX_FILE
    stored = read_manifest(index, IndexSummary) if version.model.network else None
    return stored.penalty if stored else None


def _boundary(resources: Resources, rows: Sequence[RowRange], day: date, holdout: HoldoutConfig) -> Boundary:
    if holdout.days:
        return Boundary(day=first_holdout_day(day, holdout))
    own = [row_range for row_range in rows if row_range.day == day]
    return newest_fraction(resources.cluster, resources.work, own, holdout) if own else Boundary(day=day)
