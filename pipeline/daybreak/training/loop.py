"""What each rank does: read its rows and take every step. The first rank then saves the model."""

import math
from collections.abc import Callable
from pathlib import Path

from daybreak.errors import PermanentError
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.loading.loader import Loader
from daybreak.loading.readers import reader_for, row_groups
from daybreak.models.optimizers import RULES
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.training.checkpoint import Checkpoint
from daybreak.training.export import export
from daybreak.training.job import Job, Report
from daybreak.training.state import State, initial_state
from daybreak.training.step import Collectives, make_step

FINAL_RATE_SHARE = 0.1


class Trainer:
    def __init__(self, job: Job) -> None:
        self._job, self._rule = job, RULES[job.train.optimizer]
        self._encoded = locate(job.run_uri) / job.encoding.folder
        self.state = self._initial_state()

    def train(self, ranks: Collectives, rank: int, size: int, tell: Callable[[Report], None]) -> Report:
        job, loader = self._job, self._loader()
        step = make_step(self.state, self._rule, ranks, job.train.negative_rate)
        done, rows, mean_loss, losses = 0, 0, 0.0, []
        for epoch in range(job.train.epochs):
            for batch in loader.batches(rank, size, epoch):
                tell(Report(rank=rank, state="step", step=done, rows=rows, loss=mean_loss if done else None))
                loss = float(step(batch, self._learning_rate(done)))
                if not math.isfinite(loss):
                    raise PermanentError(
                        f"The loss is {loss}. Lower train.learning_rate, and give large numbers a transform."
                    )
                done, rows = done + 1, rows + batch.size
                losses.append(loss)
                mean_loss += (loss - mean_loss) / min(done, job.shards.steps)
        size = -(-done // 50)
        curve = tuple(
            (min(done, at + size), sum(losses[at : at + size]) / len(losses[at : at + size]))
            for at in range(0, done, size)
        )
        return Report(rank=rank, state="done", step=done, rows=rows, loss=mean_loss, loss_curve=curve)

    def save(self) -> None:
        output = locate(self._job.output_uri)
        self.state.save(output / "checkpoint")
        export(self.state, self._encoded / "features", self._job.origins, output / "saved_model")

    def _initial_state(self) -> State:
        job, features = self._job, self._encoded / "features"
        parent = Checkpoint(locate(job.parent_uri) / "checkpoint") if job.parent_uri else None
        schema = require_manifest(features / SCHEMA_FILE, Schema)
        state = initial_state(job.model, schema, features, self._rule, job.train.seed, parent)
        positive, negative = job.encoding.positive_weight, job.encoding.negative_weight / job.train.negative_rate
        if parent is None and positive and negative:
            state.network.start_at(math.log(positive / negative))
        return state

    def _loader(self) -> Loader:
        job = self._job
        groups = row_groups(self._encoded / "examples", job.encoding.files, Path(job.cache) if job.cache else None)
        reader = reader_for(job.encoding.file_format, job.train.reader)
        return Loader(job.shards, groups, self.state.schema, reader, job.train.seed, job.train.prefetch_mb << 20)

    def _learning_rate(self, step: int) -> float:
        """It falls linearly through each run: the model that is judged is not left at a noisy point."""
        peak = self._job.train.learning_rate or self._rule.default_rate
        return peak * (1 - (1 - FINAL_RATE_SHARE) * step / self._job.steps)
