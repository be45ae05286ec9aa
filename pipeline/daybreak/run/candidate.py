"""The encode and train stages, which make a run's candidate. Each is done once; its manifest then stands for it."""

from dataclasses import dataclass, replace

from daybreak import progress
from daybreak.config.features import USUAL_MIN_COUNT
from daybreak.config.logs import LogsConfig
from daybreak.config.training import TrainConfig
from daybreak.errors import DaybreakError
from daybreak.export.capacity import memory_limit_bytes, require_room_inside
from daybreak.features.encode import Encoding, encode
from daybreak.features.history.carried import write_carried
from daybreak.features.history.state import STATES_FILE, HistoryStates, copy_histories
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.training_rows import TrainingRows
from daybreak.ingest.manifest import CleanDay
from daybreak.models.kinds import kind_of
from daybreak.record import fingerprint
from daybreak.registry.store import Registry
from daybreak.run.history import Historian
from daybreak.run.planning import Run, penalty_of
from daybreak.run.resources import Resources
from daybreak.serving.proof import proved_recipe
from daybreak.storage.artifacts import require_whole
from daybreak.storage.location import Location
from daybreak.storage.manifests import once, read_manifest, require_manifest
from daybreak.storage.probe import require_conditional_writes
from daybreak.tasks.task import with_sampled_negatives
from daybreak.training.fit import discard_checkpoints
from daybreak.training.job import INDEX_FILE, IndexSummary, Job, Training, plan_reading

TRAINING_FILE = "training.json"


@dataclass(frozen=True)
class Candidate:
    """A run's trained model, in the workdir."""

    run: Run
    folder: Location
    """The run's."""
    encoding: Encoding
    training: Training

    @property
    def model_folder(self) -> Location:
        return self.folder / self.training.folder

    @property
    def version(self) -> str:
        """Its name in the registry. Two workdirs may train one run to different bytes, which must not share a name."""
        return self.run.name + fingerprint(self.training.files)[:4]

    def read_warnings(self) -> tuple[str, ...]:
        """Say what is amiss with the hardware that trained it, and which of its tasks have learnt nothing yet."""
        index = self.model_folder / "checkpoint" / INDEX_FILE
        stored = read_manifest(index, IndexSummary) if self.run.settings.model.network else None
        unlearnt = (
            f"Warning: {task.name} has not yet learnt a label above 0, so its predictions mean nothing."
            for task in (stored.tasks if stored else ())
            if not task.has_started
        )
        return *(self.training.hardware.warnings if self.training.hardware else ()), *unlearnt

    @property
    def trained_rows(self) -> int:
        return plan_reading(self.encoding, self.run.settings.model, self.run.settings.train)[0].rows


def encode_run(run: Run, resources: Resources, historian: Historian) -> Encoding:
    """Extend the parent's vocabularies, and write the run's shuffled examples."""
    folder, settings, train = resources.folder_of(run.name), run.settings, run.settings.train

    def work() -> Encoding:
        rows = TrainingRows(
            resources.work, run.split.training, run.training_rows, train.seed, train.negative_rate, settings.tasks
        )
        histories = historian.write_states(settings.features.history)
        rows = replace(rows, history=historian.columns(histories, [*run.split.training, *run.split.newest]))
        holdout = replace(rows, row_ranges=run.holdout(None), count=run.holdout_rows, negative_rate=1)
        parent = _parent_folder(run, resources.registry, "features")
        version = resources.registry.version(run.parent) if run.parent else None
        before, features = version.meaning if version else settings.meaning, settings.features
        if not settings.model.is_penalised(train) or (version and not penalty_of(resources.registry, version)):
            # Nothing would keep it from memorising an id's only row.
            features = features.replacing_min_count(None, USUAL_MIN_COUNT)
        with progress.timed(f"encode {run.training_rows:,} rows"):
            encoding = encode(
                resources.cluster,
                features,
                rows,
                parent / "features" if parent else None,
                folder,
                train.format,
                before.redefined(settings.meaning, [each.name for each in features.entries]),
                holdout if kind_of(settings.model).has_coordinates else None,
                settings.tables,
            )
        for warning in encoding.warnings:
            progress.say(warning)
        carried = write_carried(resources.cluster, histories, run.day, folder / encoding.folder / "features")
        return encoding.model_copy(update={"carried": carried})

    return once(folder / "encoding.json", Encoding, work)


def require_room(run: Run, encoding: Encoding, resources: Resources, scored_with: str | None) -> None:
    """Refuse to train a model that this host could not export, or score together with the version `scored_with`.

    Only what is sure to be needed counts. Other stages may run on smaller hosts, so a trained model is never refused.
    """
    folder, settings, network = resources.folder_of(run.name), run.settings, run.settings.model.network
    is_inside = settings.model.may_have_tables_beside and settings.tables == "inside"
    if network and is_inside and not (folder / TRAINING_FILE).exists():
        schema = require_manifest(folder / encoding.folder / "features" / SCHEMA_FILE, Schema)
        width = 0 if settings.code else network.embedding_dim  # a user's code chooses its own
        held = (resources.registry.folder(scored_with) / "saved_model/variables").walk() if scored_with else ()
        require_room_inside(schema, width, sum(entry.size for entry in held), memory_limit_bytes())


def train_run(
    run: Run,
    encoding: Encoding,
    resources: Resources,
    speed: TrainConfig,
    code_folder: str | None,
    logs: LogsConfig,
    today: CleanDay,
) -> Candidate:
    """Fit the run's model, on the ranks and hosts that `speed` names. A killed job resumes from its checkpoint."""
    folder, settings = resources.folder_of(run.name), run.settings
    location = folder / TRAINING_FILE
    if training := read_manifest(location, Training):
        records = {name: digest for name, digest in training.files.items() if name.endswith(".json")}
        require_whole(folder / training.folder, records)  # the large files are checked when they are stored
        return Candidate(run, folder, encoding, training)
    require_conditional_writes(resources.registry.root)  # before the training is paid for
    require_whole(folder / encoding.folder / "features", encoding.carried)
    if settings.features.history:  # were it missing, the version would be stored as one that has none
        require_manifest(folder / STATES_FILE, HistoryStates)
    shards, watched = plan_reading(encoding, settings.model, settings.train)
    parent = _parent_folder(run, resources.registry, "checkpoint")
    job = Job(
        model=settings.model,
        train=settings.train.at_speed_of(speed),
        tasks=with_sampled_negatives(settings.tasks, settings.train.negative_rate),
        score=settings.score,
        alike_tasks=settings.meaning.counterparts(resources.registry.version(run.parent).meaning) if run.parent else {},
        encoding=encoding,
        shards=shards,
        watched=watched,
        run_uri=folder.uri,
        parent_uri=parent.uri if parent else None,
        origins=settings.origins,
        code_folder=code_folder,
        tables=settings.tables,
    )

    def fit() -> Training:
        # Before the fit, which may take hours, while the side tables are still those that were joined.
        with proved_recipe(resources.cluster, resources.work, logs, today, run.holdout(None), folder) as recipe:
            training = kind_of(settings.model).fit(job)
            added = recipe.add_to(folder / training.folder) | copy_histories(folder, folder / training.folder)
            return training.model_copy(update={"files": training.files | added})

    try:
        training = once(location, Training, fit)
    except DaybreakError:
        if not (training := read_manifest(location, Training)):  # a twin run that finishes takes the checkpoints away
            raise
    discard_checkpoints(folder)
    return Candidate(run, folder, encoding, training)


def _parent_folder(run: Run, registry: Registry, part: str) -> Location | None:
    return registry.verified(registry.version(run.parent), part) if run.parent else None
