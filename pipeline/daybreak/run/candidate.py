"""One run's model in the making. Each step is done once; its manifest in the run's folder stands for it after that."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from daybreak import progress
from daybreak.config.root import Config
from daybreak.config.training import TrainConfig
from daybreak.errors import DaybreakError
from daybreak.features.encode import Encoding, encode
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.training_rows import TrainingRows
from daybreak.ingest.manifest import CleanDay
from daybreak.loading.shards import ShardPlan, plan_shards
from daybreak.models.gdmix.design import network_schema
from daybreak.record import fingerprint
from daybreak.registry.store import Registry
from daybreak.rows.meaning import Meaning
from daybreak.run.planning import Plan
from daybreak.spark import Cluster
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import once, read_manifest, require_manifest
from daybreak.storage.uris import locate
from daybreak.training.fit import discard_checkpoints, train
from daybreak.training.job import Job, Training
from daybreak.training.schedule import default_epochs


def run_folder(config: Config, name: str) -> Location:
    return config.work_location / f"runs/{name}"


@dataclass(frozen=True)
class Candidate:
    config: Config
    cluster: Cluster
    registry: Registry
    today: CleanDay
    name: str
    plan: Plan

    @property
    def folder(self) -> Location:
        return run_folder(self.config, self.name)

    @cached_property
    def encoding(self) -> Encoding:
        return once(self.folder / "encoding.json", Encoding, self._encode)

    @cached_property
    def schema(self) -> Schema:
        return require_manifest(self.folder / self.encoding.folder / "features" / SCHEMA_FILE, Schema)

    @cached_property
    def shards(self) -> ShardPlan:
        return self._shard_plan(range(self.encoding.rows - self._watched_rows))

    @cached_property
    def training(self) -> Training:
        location = self.folder / "training.json"
        if finished := read_manifest(location, Training):
            return finished
        try:
            training = once(location, Training, lambda: train(self.job()))
        except DaybreakError:
            if not location.exists():
                raise
            return require_manifest(location, Training)  # a twin run has finished, and taken the checkpoints away
        discard_checkpoints(self.folder)
        return training

    @property
    def model_folder(self) -> Location:
        return self.folder / self.training.folder

    @property
    def version(self) -> str:
        """Two workdirs may train the same run, to different bytes. Their versions must not share a folder."""
        return self.name + fingerprint(self.training.files)[:4]

    @property
    def meaning(self) -> Meaning:
        return Meaning.of(self.config.logs, self.schema.columns)

    def _parent_folder(self, part: str) -> Location | None:
        return self.registry.verified(self.registry.version(self.plan.parent), part) if self.plan.parent else None

    def _redefined(self) -> list[str]:
        """The numbers that the parent derived in another way."""
        now = Meaning.of(self.config.logs, {})
        before = self.registry.version(self.plan.parent).meaning if self.plan.parent else now
        return before.redefined(now, [feature.name for feature in self.plan.features.numeric])

    def _encode(self) -> Encoding:
        config, plan, parent = self.config, self.plan, self._parent_folder("features")
        rows = TrainingRows(
            config.work_location, plan.split.training, plan.training_rows, config.train.seed, config.train.negative_rate
        )
        holdout = replace(rows, row_ranges=plan.split.holdout([]), count=plan.holdout_rows, negative_rate=1)
        with progress.timed(f"encode {plan.training_rows:,} rows"):
            return encode(
                self.cluster,
                plan.features,
                rows,
                parent / "features" if parent else None,
                self.folder,
                config.train.format,
                self._redefined(),
                holdout if config.model.kind == "gdmix" else None,
            )

    @property
    def _watched_rows(self) -> int:
        """Early stopping takes the last of the shuffled rows."""
        stopping, rows = self.config.train.early_stopping, self.encoding.rows
        return min(rows - 1, math.ceil(stopping.fraction * rows)) if stopping and self.config.model.network else 0

    def _shard_plan(self, span: range) -> ShardPlan:
        group_rows = [rows for file in self.encoding.files for rows in file.group_rows]
        return plan_shards(group_rows, self.config.train.lanes, self.config.train.batch_size, span)

    def job(self) -> Job:
        config, parent = self.config, self._parent_folder("checkpoint")
        origins = dict.fromkeys(self.today.conversion.joined, "joined") | dict.fromkeys(config.source.derive, "derived")
        tables = network_schema(config.model, self.schema).tables if config.model.network else []
        settings, table_rows = with_absolute_paths(config), sum(each.rows for each in tables)
        if not settings.epochs and not settings.early_stopping:
            epochs = default_epochs(self.shards.rows, table_rows, is_fresh=parent is None)
            settings = settings.model_copy(update={"epochs": epochs})
        return Job(
            model=config.model,
            train=settings,
            encoding=self.encoding,
            shards=self.shards,
            watched=self._shard_plan(range(self.shards.rows, self.encoding.rows)) if self._watched_rows else None,
            run_uri=self.folder.uri,
            attempt=unique_name(),
            parent_uri=parent.uri if parent else None,
            origins=origins,
            code_folder=config.local_folder.uri if config.local_folder else None,
        )


def with_absolute_paths(config: Config) -> TrainConfig:
    """Beside a config in S3, local files are found from the working directory."""
    bases = {"cache": config.local_folder, "ssh_identity_file": config.local_folder, "hostfile": config.folder}
    paths = {key: locate(path, base).uri for key, base in bases.items() if (path := getattr(config.train, key))}
    return config.train.model_copy(update=paths)
