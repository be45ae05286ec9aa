"""The kind `gdmix`. Where its fixed effect is a network, that network's own kind does the network's part."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from daybreak import progress
from daybreak.config.gdmix import GdmixSettings
from daybreak.config.models import ModelSettings
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.placement import Placement
from daybreak.errors import PermanentError
from daybreak.models.base import DistributedKind, NetworkKind
from daybreak.models.gdmix.design import EFFECTS_FILE, Effects, selected
from daybreak.storage.manifests import read_manifest, require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import NumberTask
from daybreak.training.job import Job

if TYPE_CHECKING:
    from daybreak.export.encoder import Term


class GdmixKind(DistributedKind):
    has_coordinates = True

    def __init__(self, networks: Mapping[str, NetworkKind]) -> None:
        self._networks = networks

    def check_features(self, settings: ModelSettings, names: Sequence[str]) -> None:
        selected(_own(settings), names)

    def code_id(self, settings: ModelSettings, folder: str | None) -> str | None:
        network = settings.network
        return self._networks[network.kind].code_id(network, folder) if network else None

    def adapts_to_features(self, settings: ModelSettings) -> bool:
        network = settings.network
        return network is None or self._networks[network.kind].adapts_to_features(network)

    def prepare(self, job: Job) -> Job:
        if isinstance(task := job.tasks[0], NumberTask):
            update = {"scale": _scale(job)} if _own(job.model).fixed.poisson else {"is_linear": True}
            job = job.model_copy(update={"tasks": (task.model_copy(update=update),)})
        if network := self._network(job):
            job = network.prepare(job.model_copy(update={"network_inputs": _network_inputs(job)}))
        if effects := read_manifest(job.run / "checkpoints" / EFFECTS_FILE, Effects):
            progress.say(f"Resuming after {effects.fits[-1].coordinate} in sweep {effects.fits[-1].sweep}.")
        return job.model_copy(update={"resume_state": effects and effects.model_dump(mode="json")})

    def plan_tables(self, job: Job) -> list[Placement]:
        return network.plan_tables(job) if (network := self._network(job)) else []

    def learn(self, job: Job, work: Assignment) -> Report:
        from daybreak.models.gdmix.descent import CoordinateDescent
        from daybreak.models.gdmix.offsets import offset_logits

        offsets, report = offset_logits(job, _own(job.model), work, self._network(job))
        return CoordinateDescent(job, _own(job.model), work).train(offsets, report)

    def export(self, job: Job) -> None:
        """Export linear terms in the label's own unit. Only a network learns in another, and its term converts."""
        scale = job.tasks[0].scale if _own(job.model).fixed.poisson else 1.0
        super().export(job.model_copy(update={"tasks": (job.tasks[0].model_copy(update={"scale": scale}),)}))

    def terms(self, job: Job) -> dict[str, "Term"]:
        from daybreak.models.gdmix.export import export_effects

        return export_effects(job, _own(job.model), self._network(job))

    def _network(self, job: Job) -> NetworkKind | None:
        return self._networks[job.model.network.kind] if job.model.network else None


def _own(settings: ModelSettings) -> GdmixSettings:
    assert isinstance(settings, GdmixSettings)
    return settings


def _scale(job: Job) -> float:
    """Find the unit in which a Poisson regression learns its label: the parent's, or else the label's own."""
    if job.parent_uri:
        return require_manifest(locate(job.parent_uri) / "checkpoint" / EFFECTS_FILE, Effects).scale
    return job.with_heads(()).tasks[0].scale


def _network_inputs(job: Job) -> tuple[str, ...]:
    inputs = job.inputs().inputs
    names = selected(_own(job.model), [each.name for each in inputs])[None]
    for each in inputs:
        if each.name in names and each.table and each.table not in names:
            raise PermanentError(f"{each.name} shares the table of {each.table}. Add that to model.fixed.features.")
    return tuple(names)
