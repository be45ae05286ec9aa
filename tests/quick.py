"""A kind of model that fits in milliseconds, without TensorFlow, for tests of the daily rules.

It is a logistic regression whose prior is its parent's posterior. Importing this module adds `kind: quick`.
"""

import json
from typing import Literal

import numpy as np
import pyarrow as pa
from scipy.special import expit

from daybreak.config.models import ModelSettings
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.transforms import encode_columns
from daybreak.loading.batch import batch_of
from daybreak.loading.readers import read_with_arrow, row_groups
from daybreak.models.base import ModelKind
from daybreak.models.gdmix.design import Design
from daybreak.models.kinds import KINDS
from daybreak.rows.clean import column_as
from daybreak.rows.metadata import LABEL, WEIGHT
from daybreak.storage.artifacts import checksums, copy_file
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.training.job import Position, Training

SWEEPS = 8


class QuickSettings(ModelSettings):
    kind: Literal["quick"]
    l2: float = 2.0
    memory: float = 1.0
    """The share of its parent's certainty that it keeps. Below 1, it follows a world that changes."""

    def search_space(self, train):
        return {"model.l2": (0.5, 2, 8, 10_000)}


class QuickKind(ModelKind):
    def fit(self, job):
        schema = job.inputs()
        batch = batch_of(
            pa.concat_tables(read_with_arrow(row_groups(job.encoded / "examples", job.encoding.files, None))), schema
        )
        parent = read(locate(job.parent_uri) / "checkpoint") if job.parent_uri else {}
        labels, weights, logits, learnt = batch.labels[:, 0], batch.weights, np.zeros(batch.size), {}
        blocks = matrices(schema, batch)
        priors = {name: padded(parent.get(name), matrix.shape[1], job.model) for name, matrix in blocks.items()}
        for name, matrix in blocks.items():
            learnt[name] = priors[name].copy()
            logits += matrix @ learnt[name][0]
        for name, matrix in [*blocks.items()] * SWEEPS:
            (prior_means, prior_precisions), (means, precisions), rates = priors[name], learnt[name], expit(logits)
            precisions[:] = prior_precisions + matrix.power(2).T @ (weights * rates * (1 - rates))
            step = (matrix.T @ (weights * (labels - rates)) - prior_precisions * (means - prior_means)) / precisions
            means += (step := np.clip(step, -1, 1))
            logits += matrix @ step
        (job.output / "checkpoint/weights.json").write(json.dumps({k: v.tolist() for k, v in learnt.items()}).encode())
        job.complete_output(Position())
        self.export(job)
        loss = float(np.mean(np.logaddexp(0, logits) - labels * logits))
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
        copy_file(job.output / "checkpoint/weights.json", job.output / "saved_model/weights.json")

    def load(self, folder):
        return QuickScorer(folder)


class QuickScorer:
    def __init__(self, folder):
        self._features, self._learnt = folder / "features", read(folder / "saved_model")
        self._schema = require_manifest(self._features / SCHEMA_FILE, Schema)
        self.columns = self._schema.columns

    def predict(self, rows):
        return {"score": self.score(rows)}

    def score(self, rows):
        clean = pa.table({name: column_as(rows, name, kind) for name, kind in self.columns.items()})
        targets = dict.fromkeys((LABEL, WEIGHT), np.zeros(len(rows)))
        batch = batch_of(pa.table(encode_columns(self._schema, self._features, clean) | targets), self._schema)
        return np.float32(
            expit(sum(matrix @ self._learnt[name][0] for name, matrix in matrices(self._schema, batch).items()))
        )


def matrices(schema, batch):
    """The intercept's columns, and each input's."""
    designs = {each.identity: Design(inputs=(each,), has_intercept=False) for each in schema.inputs}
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
