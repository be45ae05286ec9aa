"""A kind of model that fits in milliseconds, without TensorFlow, for tests of the daily rules.

It is a logistic or Poisson regression for each task, whose prior is its parent's posterior.
It learns a task with `given` as it does any other. Importing this module adds `kind: quick`.
"""

import json
from typing import Literal

import numpy as np
import pyarrow as pa
from scipy.special import expit

from daybreak.config.models import ModelSettings
from daybreak.config.tasks import SCORE, evaluate_score
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.transforms import encode_columns
from daybreak.loading.batch import batch_of
from daybreak.loading.readers import read_with_arrow, row_groups
from daybreak.models.base import ModelKind
from daybreak.models.gdmix.design import Design
from daybreak.models.kinds import KINDS
from daybreak.rows.clean import column_as
from daybreak.rows.metadata import LABEL, WEIGHT
from daybreak.storage.artifacts import checksums, copy_folder
from daybreak.storage.manifests import Manifest, read_manifest, require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import ONE_TASK, AnyTask
from daybreak.training.job import Position, Training

SWEEPS = 8


class QuickSettings(ModelSettings):
    kind: Literal["quick"]
    l2: float = 2.0
    memory: float = 1.0
    """The share of its parent's certainty that it keeps. Below 1, it follows a world that changes."""

    def search_space(self, train):
        return {"model.l2": (0.5, 2, 8, 10_000)}


class Outputs(Manifest):
    tasks: tuple[AnyTask, ...] = ONE_TASK
    score: str | None = None


class QuickKind(ModelKind):
    def fit(self, job):
        schema, folder = job.inputs(), job.parent_uri and locate(job.parent_uri) / "checkpoint"
        parent, job = read(folder) if folder else {}, job.with_heads(outputs_in(folder).tasks if folder else ())
        examples = pa.concat_tables(read_with_arrow(row_groups(job.encoded / "examples", job.encoding.files, None)))
        batch = batch_of(examples, schema, [task.label_column for task in job.tasks])
        blocks, learnt, loss = matrices(schema, batch), {}, 0.0
        for task, labels in zip(job.tasks, batch.labels.T, strict=True):
            own = {key(task, name): matrix for name, matrix in blocks.items()}
            learnt |= {name: padded(parent.get(name), matrix.shape[1], job.model) for name, matrix in own.items()}
            loss += regress(task, own, learnt, np.nan_to_num(labels), batch.weights * ~np.isnan(labels))
        (job.output / "checkpoint/weights.json").write(json.dumps({k: v.tolist() for k, v in learnt.items()}).encode())
        if job.tasks[0].name != SCORE or job.tasks[0].head:
            (job.output / "checkpoint/outputs.json").write(Outputs(tasks=job.tasks, score=job.score).to_bytes())
        job.complete_output(Position())
        self.export(job)
        return Training(
            folder=job.output.relative_to(job.run),
            files=checksums(job.output),
            rows_by_rank=[batch.size],
            steps=SWEEPS,
            loss=loss,
            loss_curve=[(SWEEPS, loss)],
            seconds=0,
        )

    def export(self, job):
        copy_folder(job.output / "checkpoint", job.output / "saved_model")

    def load(self, folder):
        return QuickScorer(folder)


class QuickScorer:
    def __init__(self, folder):
        self._features, self._learnt = folder / "features", read(folder / "saved_model")
        self._outputs = outputs_in(folder / "saved_model")
        self._schema = require_manifest(self._features / SCHEMA_FILE, Schema)
        self.columns = self._schema.columns

    def predict(self, rows):
        clean = pa.table({name: column_as(rows, name, kind) for name, kind in self.columns.items()})
        targets = dict.fromkeys((LABEL, WEIGHT), np.zeros(len(rows)))
        batch = batch_of(pa.table(encode_columns(self._schema, self._features, clean) | targets), self._schema)
        blocks, found, score = matrices(self._schema, batch), {}, self._outputs.score
        for task in self._outputs.tasks:
            logits = sum(matrix @ self._learnt[key(task, name)][0] for name, matrix in blocks.items())
            found[task.name] = np.float32(expit(logits) if task.kind == "binary" else task.scale * np.exp(logits))
        return {SCORE: evaluate_score(score, found) if score else next(iter(found.values())), **found}

    def score(self, rows):
        return self.predict(rows)[self._outputs.tasks[0].name]


def regress(task, blocks, learnt, labels, weights):
    """Move a task's means and precisions in `learnt` from prior to posterior, and return its mean loss."""
    is_binary, priors = task.kind == "binary", {name: learnt[name].copy() for name in blocks}
    labels = labels if is_binary else labels / task.scale
    logits = sum(matrix @ learnt[name][0] for name, matrix in blocks.items())
    for name, matrix in [*blocks.items()] * SWEEPS:
        (prior_means, prior_precisions), (means, precisions) = priors[name], learnt[name]
        rates = expit(logits) if is_binary else np.exp(logits)
        precisions[:] = prior_precisions + matrix.power(2).T @ (weights * rates * (1 - rates * is_binary))
        step = (matrix.T @ (weights * (labels - rates)) - prior_precisions * (means - prior_means)) / precisions
        means += (step := np.clip(step, -1, 1))
        logits += matrix @ step
    return float(np.mean((np.logaddexp(0, logits) if is_binary else np.exp(logits)) - labels * logits))


def key(task, name):
    return f"{task.head}/{name}" if task.head else name


def outputs_in(folder):
    return read_manifest(folder / "outputs.json", Outputs) or Outputs()


def matrices(schema, batch):
    """The intercept's columns, and each input's."""
    inputs = (element for each in schema.inputs for element in each.elements)
    designs = {each.identity: Design(inputs=(each,), has_intercept=False) for each in inputs}
    return {
        name: each.matrix(batch, schema)
        for name, each in ({"": Design(inputs=(), has_intercept=True)} | designs).items()
    }


def padded(inherited, width, settings):
    """Means and precisions. Columns that the parent lacks start at the penalty."""
    prior = np.array([np.zeros(width), np.full(width, settings.l2)])
    if inherited is not None:
        prior[:, : inherited.shape[1]] = inherited[:, :width]
    prior[1] -= (1 - settings.memory) * (prior[1] - settings.l2)
    return prior


def read(folder):
    return {name: np.array(values) for name, values in json.loads((folder / "weights.json").read()).items()}


KINDS["quick"] = QuickKind()
