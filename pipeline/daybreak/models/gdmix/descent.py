"""Coordinate descent: fit each coordinate in turn, with the others' logits as offsets. Each fit is a checkpoint."""

import math
import time
from collections.abc import Iterator

import numpy as np

from daybreak.config.gdmix import GdmixSettings
from daybreak.distributed.collectives import ArrayCollectives
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.errors import PermanentError
from daybreak.features.schema import Schema
from daybreak.loading.shards import ShardPlan, plan_shards
from daybreak.models.gdmix.coefficients import NONE, Beliefs, inherited, own_share, write_coefficients
from daybreak.models.gdmix.coordinate import Coordinate, RowBlock, Spool
from daybreak.models.gdmix.design import EFFECTS_FILE, FIXED, Effect, Effects, Floats, Numbers, unfitted_effects
from daybreak.models.gdmix.fixed_effect import FixedCoordinate
from daybreak.models.gdmix.offsets import Offsets
from daybreak.models.gdmix.random_effect import RandomCoordinate
from daybreak.models.gdmix.solver import LinearTargets, PoissonTargets, Targets
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.metrics import CoordinateFit
from daybreak.tasks.task import is_lone_binary
from daybreak.training.job import Job, RankResult
from daybreak.training.learner import loader_for


class CoordinateDescent:
    """One rank's part of fitting all coordinates."""

    def __init__(self, job: Job, model: GdmixSettings, work: Assignment) -> None:
        self._job, self._model, self._work, self._schema = job, model, work, job.inputs()
        self._collectives, self._spool = (
            ArrayCollectives(work.peers, self._say),
            Spool(work.scratch, job.train.memory_mb << 20),
        )
        found = Effects.model_validate(job.resume_state or {"effects": unfitted_effects(model, self._schema)})
        self._effects, self._fits = list(found.effects), list(found.fits)
        amounts = PoissonTargets if model.fixed.poisson else LinearTargets
        self._targets = Targets if is_lone_binary(job.tasks) else amounts

    def train(self, offsets: Offsets, report: Report | None) -> Report:
        """Fit the coordinates on top of the offsets. `report` is that of the network that gave them, if one did."""
        job, started, first_step = self._job, time.monotonic(), len(self._fits)
        coordinates = self._read(offsets)
        scores = [coordinate.scores() for coordinate in coordinates]
        for sweep, at in self._turns()[len(self._fits) :]:
            begun = time.monotonic()
            if at is not None:
                coordinates[at].fit(sum(scores[:at] + scores[at + 1 :], self._offsets))
                scores[at] = coordinates[at].scores()
                self._write(job.run / "checkpoints", at, coordinates[at], f"{job.attempt}-{len(self._fits)}")
            name, logits = (
                (FIXED, self._offsets) if at is None else (self._effects[at].name, sum(scores, self._offsets))
            )
            self._fits.append(self._measure(sweep, name, logits, begun))
            self._index(job.run / "checkpoints")
            is_short = at is not None and not getattr(coordinates[at], "has_converged", True)
            self._say(str(self._fits[-1]) + " L-BFGS stopped at model.fixed.max_iterations." * is_short)
        for at, coordinate in enumerate(coordinates):
            self._write(job.output / "checkpoint", at, coordinate, str(at))
        self._index(job.output / "checkpoint")
        count, seconds = len(self._learnt.labels), time.monotonic() - started
        own = Report(rank=self._collectives.rank, state="done", rows=count, seconds=seconds, first_step=first_step)
        return RankResult(fits=tuple(self._fits)).added_to(report or own)

    def _turns(self) -> list[tuple[int, int | None]]:
        """List the sweeps and their coordinates.

        None is the network, which has been trained. One coordinate needs only one sweep.
        """
        model, count = self._model, len(self._effects)
        sweeps = range(1, (model.sweeps if count > 1 else 1) + 1)
        return [*([(1, None)] if model.network else []), *((sweep, at) for sweep in sweeps for at in range(count))]

    def _read(self, offsets: Offsets) -> list[Coordinate]:
        beliefs = list(map(self._beliefs, self._effects))
        coordinates = list(map(self._coordinate, self._effects, beliefs))
        logits, targets = [], dict[bool, list[Targets]]({False: [], True: []})
        unit = self._job.tasks[0].scale if self._targets is PoissonTargets else 1
        for block, is_held in read_blocks(self._job, self._work, self._schema, unit):
            self._say()
            logits.append(offsets(block.batch))
            targets[is_held].append(Targets(*np.array([block.batch.labels[:, 0], block.batch.weights], np.float64)))
            for coordinate in coordinates:
                coordinate.add(block)
        self._offsets, self._learnt, self._held = np.concatenate(logits), *map(self._joined, targets.values())
        for coordinate, effect, known in zip(coordinates, self._effects, beliefs, strict=True):
            resumed = own_share(self._job.run / "checkpoints", effect, self._collectives) if effect.files else None
            coordinate.begin(known.inherited if resumed is None else resumed)
        return coordinates

    def _joined(self, parts: list[Targets]) -> Targets:
        return self._targets(*map(np.concatenate, zip(Targets(np.zeros(0), np.zeros(0)), *parts, strict=True)))

    def _beliefs(self, effect: Effect) -> Beliefs:
        job, found = self._job, NONE
        if job.parent_uri:
            folder = locate(job.parent_uri) / "checkpoint"
            before = {each.entity: each for each in require_manifest(folder / EFFECTS_FILE, Effects).effects}
            stored = own_share(folder, before[effect.entity], self._collectives)
            found = inherited(stored, before[effect.entity].design, effect, self._schema, job.encoded / "features")
        settings = self._model.effect_of(effect.entity) if effect.entity else self._model.fixed
        return Beliefs(found, effect.design.width, settings.l2, settings.intercept_l2, self._model.memory)

    def _coordinate(self, effect: Effect, beliefs: Beliefs) -> Coordinate:
        job, shared = self._job, (effect.design, self._schema, beliefs, self._collectives, self._spool, self._targets)
        if effect.entity is None:
            return FixedCoordinate(*shared, self._model.fixed.max_iterations)
        return RandomCoordinate(self._model.effect_of(effect.entity), *shared, job.shards.rows)

    def _measure(self, sweep: int, name: str, logits: Floats, begun: float) -> CoordinateFit:
        collectives, (learnt, held) = self._collectives, np.split(logits, [len(self._learnt.labels)])
        if not np.isfinite(loss := mean_loss(collectives, self._learnt, learnt)):
            raise PermanentError(f"The loss after {name} is {loss}. Give large numbers a transform.")
        if self._targets is Targets:
            found = {"training_auc": auc(collectives, self._learnt, learnt), "auc": auc(collectives, self._held, held)}
        else:
            loss = self._rmse(self._learnt, learnt) ** 2 / 2
            found = {"training_auc": None, "auc": None, "rmse": self._rmse(self._held, held)}
        return CoordinateFit(sweep=sweep, coordinate=name, loss=loss, seconds=time.monotonic() - begun, **found)

    def _rmse(self, targets: Targets, logits: Floats) -> float:
        unit, means = (self._job.tasks[0].scale, np.exp(logits)) if self._targets is PoissonTargets else (1, logits)
        return unit * math.sqrt(2 * mean_loss(self._collectives, LinearTargets(*targets), means))

    def _write(self, folder: Location, at: int, coordinate: Coordinate, stem: str) -> None:
        self._say(state="saving")
        effect, names = (
            self._effects[at],
            tuple(f"effects/{stem}-{rank}.parquet" for rank in range(self._collectives.size)),
        )
        write_coefficients(folder / names[self._collectives.rank], coordinate.coefficients(), effect.design)
        self._effects[at] = effect.model_copy(update={"files": names})

    def _index(self, folder: Location) -> None:
        self._collectives.total([1])  # every rank has written its files
        if self._collectives.rank == 0:
            found = Effects(effects=tuple(self._effects), fits=tuple(self._fits), scale=self._job.tasks[0].scale)
            (folder / EFFECTS_FILE).write(found.to_bytes())

    def _say(self, note: str = "", state: str = "step") -> None:
        fields = {"rank": self._collectives.rank, "state": state, "step": len(self._fits), "note": note}
        self._work.tell(Report.model_validate(fields))


BLOCK_ROWS = 1 << 16
"""For each rank."""
AUC_BINS, LARGEST_LOGIT = 1 << 18, 32


def read_blocks(job: Job, work: Assignment, schema: Schema, unit: float) -> Iterator[tuple[RowBlock, bool]]:
    """Yield blocks of rows with labels in this unit, and whether each is of the holdout. All ranks get as many."""
    rank, ranks, encoding = work.peers.rank, work.peers.size, job.encoding
    holdout_rows = sum(sum(file.group_rows) for file in encoding.holdout)
    for files, rows, is_held in ((encoding.files, job.shards.rows, False), (encoding.holdout, holdout_rows, True)):
        groups = [count for file in files for count in file.group_rows]
        plan = plan_shards(groups, job.train.lanes, BLOCK_ROWS * ranks, range(rows))
        batches = loader_for(job, work, plan, files, schema).batches(rank, ranks, 0) if rows else ()
        for step, batch in enumerate(batches):
            weights = batch.weights.astype(np.float64) * (not is_held)
            places = _places(plan, plan.lanes_of(rank, ranks), step)
            yield RowBlock(batch._replace(labels=batch.labels / unit), weights, places), is_held


def _places(plan: ShardPlan, lanes: range, step: int) -> Numbers:
    rows = (np.arange(plan.taken(lane, step), plan.taken(lane, step + 1)) * plan.lanes + lane for lane in lanes)
    return np.concatenate(list(rows))


def mean_loss(collectives: ArrayCollectives, targets: Targets, logits: Floats) -> float:
    loss, weight = collectives.total([targets.losses(logits).sum(), targets.weights.sum()])
    return float(loss / (weight or 1))


def auc(collectives: ArrayCollectives, targets: Targets, logits: Floats) -> float | None:
    """Compute the AUC over all ranks' rows. Logits within 0.00025 of each other may count as tied."""
    bins = np.clip((logits / LARGEST_LOGIT + 1) / 2 * AUC_BINS, 0, AUC_BINS - 1).astype(np.int64)
    counted = np.bincount(bins + AUC_BINS * targets.labels.astype(np.int64), targets.weights, 2 * AUC_BINS)
    negatives, positives = collectives.total(counted).reshape(2, -1)
    pairs = negatives.sum() * positives.sum()
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs) if pairs else None
