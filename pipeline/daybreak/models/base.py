"""The interface through which the pipeline knows every kind of model, and its bases for those that train on ranks.

A kind has no state. The driver calls it without TensorFlow, so methods that run on a rank import what they need.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from daybreak import progress
from daybreak.config.models import ModelSettings
from daybreak.config.training import TrainConfig
from daybreak.distributed.launcher import rank_count, start_ahead
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.placement import Placement, bytes_per_row, describe_plan, plan_for
from daybreak.export.scorer import SavedModelScorer, Scorer
from daybreak.imports import import_tensorflow
from daybreak.storage.location import Location
from daybreak.storage.manifests import read_manifest, require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import AnyTask
from daybreak.training.epochs import FIRST_PENALTY, default_epochs, plan_search
from daybreak.training.fit import fit_on_ranks
from daybreak.training.job import INDEX_FILE, LATEST_FILE, IndexSummary, Job, LatestCheckpoint, Training

if TYPE_CHECKING:
    from daybreak.export.encoder import Term
    from daybreak.training.network import Network, NetworkSpec

RANK_PROGRAM = "daybreak.models.ranks"


class ModelKind(ABC):
    has_coordinates: ClassVar[bool] = False
    """Its logit is a sum of named terms. It reports on the holdout after each, and every row's terms are stored."""

    @abstractmethod
    def fit(self, job: Job) -> Training:
        """Learn the job's examples, and leave in `job.output` the `checkpoint`, the `features` and the export."""

    @abstractmethod
    def export(self, job: Job) -> None:
        """Write what `load` needs into `job.output`, from the checkpoint and the features there."""

    @abstractmethod
    def load(self, folder: Location) -> Scorer:
        """Load an exported model."""

    def warm_up(self, train: TrainConfig, has_own_code: bool) -> None:  # noqa: B027
        """Start what fitting a model and scoring it in this process will need, so that their starts overlap."""

    def check_features(self, settings: ModelSettings, names: Sequence[str]) -> None:  # noqa: B027
        """Refuse settings that name a feature which is not among these."""

    def code_id(self, settings: ModelSettings, folder: str | None) -> str | None:
        """Fingerprint any code of the user's that the model is made by. It is looked for first in `folder`."""
        return None

    def adapts_to_features(self, settings: ModelSettings) -> bool:
        """Tell whether a model can continue from a parent that had other features."""
        return True


class DistributedKind(ModelKind):
    """A kind that learns under `horovodrun`, and is exported as a SavedModel."""

    def fit(self, job: Job) -> Training:
        job = self.prepare(job)
        return fit_on_ranks(job, RANK_PROGRAM, self.plan_tables(job))

    def export(self, job: Job) -> None:
        from daybreak.export.saved_model import export_model

        export_model(job.output, self.terms(job), job.tasks, job.score, job.origins, self.has_coordinates)

    def load(self, folder: Location) -> Scorer:
        return SavedModelScorer(folder)

    def warm_up(self, train: TrainConfig, has_own_code: bool) -> None:
        start_ahead(train, RANK_PROGRAM, is_reusable=not has_own_code)  # a user's module may keep state, or be edited
        import_tensorflow()

    @abstractmethod
    def prepare(self, job: Job) -> Job:
        """Settle, before the ranks start, what they must agree on: defaults, and where to resume."""

    @abstractmethod
    def plan_tables(self, job: Job) -> list[Placement]:
        """Say where the ranks will put the embedding tables."""

    @abstractmethod
    def learn(self, job: Job, work: Assignment) -> Report:
        """Do one rank's part of the training."""

    @abstractmethod
    def terms(self, job: Job) -> dict[str, "Term"]:
        """Load the finished checkpoint as the terms of the logit."""


class NetworkKind(DistributedKind):
    """A neural network, given by the import path of its class. Embeddings, the loop and the export are shared."""

    def __init__(self, path: str) -> None:
        self._path = path

    def build(self, spec: "NetworkSpec") -> "Network":
        network: Network = pkgutil.resolve_name(self._path)(spec)
        return network

    def prepare(self, job: Job) -> Job:
        if latest := read_manifest(job.run / LATEST_FILE, LatestCheckpoint):
            progress.say(f"Resuming from {latest.checkpoint}.")
        job = job.with_heads(_parents_tasks(job)).model_copy(update={"resume_from": latest and latest.checkpoint})
        train, search = job.train.model_copy(update={"penalty": _first_penalty(job)}), None
        if not train.epochs and not train.early_stopping:
            table_rows, is_fresh = sum(each.rows for each in job.network_schema().tables), job.parent_uri is None
            if train.penalty and is_fresh:
                search = plan_search(job.shards, table_rows, chooses_penalty=job.train.penalty == "auto")
            train = train.model_copy(update={"epochs": default_epochs(job.shards.rows, table_rows, is_fresh)})
        return job.model_copy(update={"train": train, "search": search})

    def plan_tables(self, job: Job) -> list[Placement]:
        assert job.model.network
        rows, width = {each.name: each.rows for each in job.network_schema().tables}, job.model.network.embedding_dim
        plan = plan_for(job.train, rank_count(job.train), rows, width)
        for line in describe_plan(plan, bytes_per_row(job.train, width)):
            progress.say(line)
        return plan

    def learn(self, job: Job, work: Assignment) -> Report:
        from daybreak.training.learner import NetworkLearner

        return NetworkLearner(self.build, job, work).train()

    def export(self, job: Job) -> None:
        if job.tables == "inside":
            return super().export(job)
        from daybreak.export.dense_model import GivenVectors, export_dense_model
        from daybreak.export.encoder import Term
        from daybreak.training.checkpoint import seal
        from daybreak.training.learner import restore

        seal(job.output)
        network = restore(self.build, job.output / "checkpoint", job.tasks, given := GivenVectors()).model
        term = Term(network, network.variables)
        return export_dense_model(job.output, term, network.layers, given, job.tasks, job.score, job.origins)

    def terms(self, job: Job) -> dict[str, "Term"]:
        from daybreak.export.encoder import Term
        from daybreak.training.learner import restore

        network = restore(self.build, job.output / "checkpoint", job.tasks).model
        return {"network": Term(network, network.variables)}


def _parents_tasks(job: Job) -> Sequence[AnyTask]:
    if job.parent_uri is None:
        return ()
    return require_manifest(locate(job.parent_uri) / "checkpoint" / INDEX_FILE, IndexSummary).tasks


def _first_penalty(job: Job) -> float | None:
    """Find the penalty that a job starts with. With `auto`, stored weights keep the one that they had."""
    if not job.model.is_penalised(job.train):
        return None
    parent = locate(job.parent_uri) / "checkpoint" if job.parent_uri else None
    origin = job.run / job.resume_from if job.resume_from else parent
    if job.train.fixed_penalty or origin is None:
        return job.train.fixed_penalty or FIRST_PENALTY
    penalty = require_manifest(origin / INDEX_FILE, IndexSummary).penalty
    if penalty is None:
        progress.say(
            "This model was begun without a penalty, and goes on without. One with a penalty is usually better: "
            "to begin it, run once with train.warm_start: false."
        )
    return penalty
