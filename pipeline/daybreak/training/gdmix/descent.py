"""Coordinate descent: fit each coordinate in turn, with the others' logits as offsets. Each fit is a checkpoint."""

import time

import numpy as np

from daybreak.errors import PermanentError
from daybreak.models.gdmix.coefficients import NONE, Beliefs
from daybreak.models.gdmix.design import Floats
from daybreak.models.gdmix.effects import EFFECTS_FILE, Effect, Effects, unfitted_effects
from daybreak.models.gdmix.fits import Fit
from daybreak.models.gdmix.logistic import Targets
from daybreak.models.gdmix.selection import FIXED
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.training.gdmix import rows
from daybreak.training.gdmix.coordinate import Coordinate
from daybreak.training.gdmix.fixed import FixedCoordinate
from daybreak.training.gdmix.given import Given, given_logits
from daybreak.training.gdmix.inheritance import inherited, own_share
from daybreak.training.gdmix.per_entity import RandomCoordinate
from daybreak.training.gdmix.spool import Spool
from daybreak.training.gdmix.store import write_coefficients
from daybreak.training.job import Job, Report
from daybreak.training.rank import Assignment
from daybreak.training.team import Team


class Descent:
    def __init__(self, job: Job, work: Assignment) -> None:
        self._job, self._work, self._schema = job, work, job.inputs()
        self._team, self._spool = Team(work.peers, self._say), Spool(work.scratch, job.train.memory_mb << 20)
        found = job.resume_effects or Effects(effects=tuple(unfitted_effects(job.model, self._schema)))
        self._effects, self._fits = list(found.effects), list(found.fits)

    def train(self) -> Report:
        job, started, first_step = self._job, time.monotonic(), len(self._fits)
        given, report = given_logits(job, self._work, self._schema)
        coordinates = self._read(given)
        scores = [coordinate.scores() for coordinate in coordinates]
        for sweep, at in self._turns()[len(self._fits) :]:
            begun = time.monotonic()
            if at is not None:
                coordinates[at].fit(sum(scores[:at] + scores[at + 1 :], self._given))
                scores[at] = coordinates[at].scores()
                self._write(job.run / "checkpoints", at, coordinates[at], f"{job.attempt}-{len(self._fits)}")
            name, logits = (FIXED, self._given) if at is None else (self._effects[at].name, sum(scores, self._given))
            self._fits.append(self._measure(sweep, name, logits, begun))
            self._index(job.run / "checkpoints")
            is_short = at is not None and not getattr(coordinates[at], "has_converged", True)
            self._say(str(self._fits[-1]) + " L-BFGS stopped at model.fixed.max_iterations." * is_short)
        for at, coordinate in enumerate(coordinates):
            self._write(job.output / "checkpoint", at, coordinate, str(at))
        self._index(job.output / "checkpoint")
        count, seconds = len(self._learnt.labels), time.monotonic() - started
        own = Report(rank=self._team.rank, state="done", rows=count, seconds=seconds, first_step=first_step)
        return (report or own).model_copy(update={"fits": tuple(self._fits)})

    def _turns(self) -> list[tuple[int, int | None]]:
        """Sweeps and coordinates. None is the network, which has been trained. One coordinate needs only one sweep."""
        model, count = self._job.model, len(self._effects)
        sweeps = range(1, (model.sweeps if count > 1 else 1) + 1)
        return [*([(1, None)] if model.network else []), *((sweep, at) for sweep in sweeps for at in range(count))]

    def _read(self, given: Given) -> list[Coordinate]:
        beliefs = list(map(self._beliefs, self._effects))
        coordinates = list(map(self._coordinate, self._effects, beliefs))
        logits, targets = [], dict[bool, list[Targets]]({False: [], True: []})
        for block, is_held in rows.read_blocks(self._job, self._work, self._schema):
            self._say()
            logits.append(given(block.batch))
            targets[is_held].append(Targets(*np.array([block.batch.labels, block.batch.weights], np.float64)))
            for coordinate in coordinates:
                coordinate.add(block)
        self._given, self._learnt, self._held = np.concatenate(logits), *map(rows.joined, targets.values())
        for coordinate, effect, known in zip(coordinates, self._effects, beliefs, strict=True):
            resumed = own_share(self._job.run / "checkpoints", effect, self._team) if effect.files else None
            coordinate.begin(known.inherited if resumed is None else resumed)
        return coordinates

    def _beliefs(self, effect: Effect) -> Beliefs:
        job, found = self._job, NONE
        if job.parent_uri:
            folder = locate(job.parent_uri) / "checkpoint"
            before = {each.entity: each for each in require_manifest(folder / EFFECTS_FILE, Effects).effects}
            stored = own_share(folder, before[effect.entity], self._team)
            found = inherited(stored, before[effect.entity].design, effect, self._schema, job.encoded / "features")
        settings = job.model.effect_of(effect.entity) if effect.entity else job.model.fixed
        return Beliefs(found, effect.design.width, settings.l2, settings.intercept_l2, job.model.memory)

    def _coordinate(self, effect: Effect, beliefs: Beliefs) -> Coordinate:
        job, shared = self._job, (effect.design, self._schema, beliefs, self._team, self._spool)
        if effect.entity is None:
            return FixedCoordinate(*shared, job.model.fixed.max_iterations)
        return RandomCoordinate(job.model.effect_of(effect.entity), *shared, job.shards.rows)

    def _measure(self, sweep: int, name: str, logits: Floats, begun: float) -> Fit:
        team, (learnt, held) = self._team, np.split(logits, [len(self._learnt.labels)])
        if not np.isfinite(loss := rows.mean_loss(team, self._learnt, learnt)):
            raise PermanentError(f"The loss after {name} is {loss}. Give large numbers a transform.")
        aucs = {"training_auc": rows.auc(team, self._learnt, learnt), "auc": rows.auc(team, self._held, held)}
        return Fit(sweep=sweep, coordinate=name, loss=loss, seconds=time.monotonic() - begun, **aucs)

    def _write(self, folder: Location, at: int, coordinate: Coordinate, stem: str) -> None:
        self._say(state="saving")
        effect, names = self._effects[at], tuple(f"effects/{stem}-{rank}.parquet" for rank in range(self._team.size))
        write_coefficients(folder / names[self._team.rank], coordinate.coefficients(), effect.design)
        self._effects[at] = effect.model_copy(update={"files": names})

    def _index(self, folder: Location) -> None:
        self._team.total([1])  # every rank has written its files
        if self._team.rank == 0:
            (folder / EFFECTS_FILE).write(Effects(effects=tuple(self._effects), fits=tuple(self._fits)).to_bytes())

    def _say(self, note: str = "", state: str = "step") -> None:
        fields = {"rank": self._team.rank, "state": state, "step": len(self._fits), "note": note}
        self._work.tell(Report.model_validate(fields))
