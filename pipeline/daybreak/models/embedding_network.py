"""The base of the built-in networks. It does all but the interaction, which is the one thing in which they differ."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from daybreak.config.models import NetworkSettings
from daybreak.embeddings.layer import DistributedEmbeddings
from daybreak.features.schema import Schema
from daybreak.loading.batch import Bag, Batch
from daybreak.models.projection import PROJECTION, Projection
from daybreak.models.ramps import Ramps
from daybreak.native import operations as native
from daybreak.tasks.task import AnyTask
from daybreak.training.network import Labels, Logits, Network, NetworkSpec, Values

Axis = int | Labels
Layers = list[keras.layers.Dense]

LARGE_TABLE, SUMMARY_ROWS = 1000, 4
"""Hidden tastes are between features with many ids, so up to this many rows a table's gate and bias grow with it.
The bottom MLP's output is gated as a table of the second size is."""
PAIRS_NORM = 2.0
"""The root of the summed squares of all pairs' first weights, so that more features add no more noise."""
BIAS_START, SPREAD_START = 1.7, 0.25
"""The first weights of embeddings in the linear term: of one column under a penalty, and otherwise of each."""
BIAS_PACE, CURVE_PACE, RAW_PACE, PROJECTION_PACE = 6.0, 4.0, 0.1, 3.0
"""Multiples of the learning rate. Few weights draw a whole curve or scale a whole table; raw numbers may be large; and
a projection has to keep up with the embeddings that it is paired with."""
SIDE_BIAS_START, SIDE_BIAS_PACE, SIDE_BIAS_SHARE = 2.7, 12.0, 0.5
"""For each head after the first. Its labels may be rare, and a positive's squared gradient overstates its evidence."""


class EmbeddingNetwork(Network):
    """logit = tower(interact(z, e)) + linear(numbers, e) + sum_(i<j) g_i g_j e_i . e_j, for each task.

    z is the bottom MLP's output and e are the embeddings, with the projection of each feature that is a vector. The
    bottom MLP sees each number, whether it is missing, its ramps and a constant, so it has an output with no numbers
    too. The last term is a factorisation machine (Rendle, 2010) over z and e, with a learnt gate g for each feature. It
    leaves out each embedding's first column, which is the id's bias in the linear term. With `linear: false` there is
    only the tower, and there are no ramps.

    Under a penalty each further task has a column of its own for its biases. A slow task sees no other column. The
    others have learnt its rows already, so there a rare id holds the row's own click, which it would come to trust.

    A subclass makes its layers in `build`, with `dense` and `mlp`, and applies them in `interact`.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        settings, schema = spec.settings, spec.schema
        self.policy = spec.train.dtype_policy
        self.layers, self.weights, self.frozen = [DistributedEmbeddings(schema, settings.embedding_dim)], {}, {}
        self._seeds, self._axes = count(spec.train.seed), dict[str, tuple[Axis, Axis]]()
        self._projections = [Projection(*each, settings.embedding_dim, self.dense) for each in schema.vector_columns]
        self._scalars = slice(len(schema.dense))
        self.vector_names = [each.identity for each in schema.embedded] + [each.label for each in self._projections]
        self.summary_labels: Labels = [("summary", str(index)) for index in range(settings.bottom_widths[-1])]
        self.embedding_labels: Labels = [
            (name, str(at)) for name in self.vector_names for at in range(settings.embedding_dim)
        ]
        self._ramps = Ramps(schema.dense) if settings.linear and schema.dense else None
        numbers: Labels = [
            ("constant",),
            *((role, each.identity) for role in ("value", "missing") for each in schema.dense),
            *(self._ramps.labels if self._ramps else ()),
        ]
        if self._ramps:
            self.frozen["ramps/knots"], self._axes["ramps"] = self._ramps.knots, (self._ramps.labels, 4)
        suffixes = {task.name: f"_{task.head}" if task.head else "" for task in spec.tasks}
        self._bottom = self.mlp("bottom", numbers, settings.bottom_widths)
        self._linear = {
            task: self._linear_term(numbers, end) if settings.linear else [] for task, end in suffixes.items()
        }
        slow = [task for task in spec.tasks if task.is_slow and settings.linear]
        self._slow = {task.name: _own_column(task, settings.embedding_dim) for task in slow}
        self._add_towers(settings, suffixes)
        self._summed: dict[int, int] = {}
        """For each list that is summed, its place among the embeddings, by its place among the lists."""
        self._gates, self._paces = dict[str, tf.Variable](), dict[str, Values]()
        self._gradient_shares: dict[str | None, Values] = {}
        if settings.linear and self.vector_names:
            self._add_gates(schema, suffixes)
            self._add_sizes(spec)
        if settings.linear and spec.train.fixed_penalty:
            self._start_as_regression(spec, numbers)
        self._logits = tf.function(self.logits, jit_compile=True, autograph=False) if spec.train.xla else self.logits

    @abstractmethod
    def build(self, settings: Any) -> tuple[Labels, Sequence[int]]:
        """Make the interaction's layers. Returns the labels of its outputs, and the widths of a tower."""

    @abstractmethod
    def interact(self, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        """Combine the bottom MLP's output [batch, m] and the embeddings [batch, n, width] into [batch, outputs]."""

    def __call__(self, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag], training: bool = False) -> Logits:
        logits: Logits = self._logits(dense, self.layers[0](ids, bags, training=training), training)
        return logits

    def logits(self, numbers: tf.Tensor, embeddings: tf.Tensor, training: bool = False) -> Logits:
        """Compute all that follows the lookup. `numbers` are NaN where missing."""
        if self._projections:
            embeddings = tf.concat([embeddings, *(project(numbers) for project in self._projections)], 1)
            numbers = numbers[:, self._scalars]
        is_missing, ones = tf.math.is_nan(numbers), tf.ones([tf.shape(numbers)[0], 1])
        ramps = [self._ramps(numbers, training)] if self._ramps else []
        numbers = tf.concat([ones, tf.where(is_missing, 0.0, numbers), tf.cast(is_missing, "float32"), *ramps], 1)
        summary = through(self._bottom, numbers)
        if self._summed:
            embeddings /= tf.maximum(self.frozen["lists/sizes"], 1.0)
        shares = self._gradient_shares if training else {}
        hidden = self.interact(summary, tf.cast(_slowed(embeddings, shares.get(None)), summary.dtype), training)
        experts = self._experts(hidden) if self._experts else None

        def logit(task: str) -> tf.Tensor:
            z, e = summary, _slowed(embeddings, shares.get(task))
            inputs = _mixed(experts, self._mixers[task](hidden)) if task in self._mixers else hidden
            if task in self._slow:
                z, e = tf.stop_gradient(z), e * self._slow[task]
                inputs = tf.concat([z, tf.cast(tf.reduce_sum(e, 2), z.dtype)], 1)
            terms = [self._linear[task][0](numbers)] if self._linear[task] else []
            terms += [self._factorisation(task, z, e, training)] if self._gates else []
            return tf.add_n([tf.cast(term, "float32") for term in (through(self._towers[task], inputs), *terms)])[:, 0]

        return {task: logit(task) for task in self._towers}

    def dense(
        self, name: str, inputs: Axis, outputs: Axis, activation: str | None = None, **options: object
    ) -> keras.layers.Dense:
        """Make a layer whose weights are trained and stored. An axis with labels survives a change of features."""
        options = {"kernel_initializer": keras.initializers.GlorotUniform(next(self._seeds))} | options
        layer = keras.layers.Dense(_size(outputs), activation, name=name, dtype=self.policy, **options)
        layer.build((None, _size(inputs)))
        self._axes[name] = (inputs, outputs)
        self.weights |= {f"{name}/{weight.name}": weight.value for weight in layer.weights}
        return layer

    def mlp(self, name: str, inputs: Axis, widths: Sequence[int], last: str | None = None) -> Layers:
        """Make layers with ReLU between them, and the activation `last` at the end."""
        activations = [*["relu"] * (len(widths) - 1), last]
        shapes = zip([inputs, *widths], widths, activations, strict=False)
        return [self.dense(f"{name}_{index}", *shape) for index, shape in enumerate(shapes)]

    def axis_labels(self, name: str) -> list[Labels | None]:
        """Label each axis of a weight, with None for one that features do not affect."""
        layer, weight = name.split("/")
        return [None if isinstance(axis, int) else list(axis) for axis in self._axes[layer][weight == "bias" :]]

    def fitted(self, name: str, stored: Values, labels: list[Labels | None], variable: tf.Variable) -> Values:
        """Move a parent's values to their labels' places. New places are zero, so no score changes.

        Of a new vector it is the projection that is zero, which could never grow behind a shut gate. So its gate and
        its linear weights start as in a new model.
        """
        for axis, (old, new) in enumerate(zip(labels, self.axis_labels(name), strict=True)):
            if old is not None and new is not None and old != new:
                places = {label: index for index, label in enumerate(old)}
                stored = np.insert(stored, len(old), 0, axis).take([places.get(label, len(old)) for label in new], axis)
                if name.startswith(("pairs", "linear_embeddings")):
                    vectors = {each.label for each in self._projections}
                    is_opened = np.array([[label[0] in vectors and label not in places] for label in new])
                    stored = np.where(is_opened, variable.numpy(), stored)
        return stored

    def missing(self, name: str, variable: tf.Variable) -> Values:
        """Shut the gates and projections that a parent lacks, and leave its lists unscaled, so no score changes."""
        if name == "lists/sizes":
            return np.ones(variable.shape, np.float32)
        is_shut = name == "pairs/gates" or name.startswith(PROJECTION)
        return super().missing(name, variable) * np.float32(not is_shut)

    def pace(self, name: str) -> Values | float:
        return self._paces.get(name, PROJECTION_PACE if name.startswith(PROJECTION) else 1.0)

    def adapt(self, sample: Batch) -> None:
        if self._ramps:
            self._ramps.adapt(sample.dense)
        for at, place in self._summed.items():
            bag, size = sample.bags[at], self.frozen["lists/sizes"][place, 0]
            if size == 0 and (lists := np.count_nonzero(np.diff(bag.offsets))):
                size.assign(np.float32(np.abs(bag.weights).sum() / lists))

    def shift(self, task: str, logit: float) -> None:
        self._towers[task][-1].bias.assign_add([logit])

    def _add_towers(self, settings: NetworkSettings, suffixes: dict[str, str]) -> None:
        (hidden, widths), experts = self.build(settings), settings.experts
        self._experts = self.dense("experts", hidden, experts * settings.top_mlp[0], "relu") if experts else None
        self._towers, self._mixers = dict[str, Layers](), dict[str, keras.layers.Dense]()
        for task, end in suffixes.items():
            if task in self._slow:
                biases: Labels = [("bias", name) for name in self.vector_names]
                self._towers[task] = self.mlp(f"top{end}", [*self.summary_labels, *biases], settings.top_mlp)
            elif experts:
                self._mixers[task] = self.dense(f"mixer{end}", hidden, experts, "softmax")
                self._towers[task] = self.mlp(f"top{end}", settings.top_mlp[0], widths[1:] or (1,))
            else:
                self._towers[task] = self.mlp(f"top{end}", hidden, widths)

    def _linear_term(self, numbers: Labels, suffix: str) -> Layers:
        layers = [self.dense(f"linear_numbers{suffix}", numbers, 1, use_bias=False, kernel_initializer="zeros")]
        if self.embedding_labels:
            options = {"use_bias": False, "kernel_initializer": keras.initializers.Constant(SPREAD_START)}
            layers.append(self.dense(f"linear_embeddings{suffix}", self.embedding_labels, 1, None, **options))
        return layers

    def _add_gates(self, schema: Schema, suffixes: dict[str, str]) -> None:
        # What attention pools is like the candidate by its making, so its pairs start as weak as the summary's.
        weak = SUMMARY_ROWS / LARGE_TABLE
        sizes = np.sqrt([weak, *np.where(_attends(schema), weak, _relative_sizes(schema))])
        norm = np.linalg.norm(np.tril(np.outer(sizes, sizes), -1))
        gates = (sizes[1:] * np.sqrt(PAIRS_NORM / norm)).astype(np.float32)
        for task, end in suffixes.items():
            self._gates[task] = self.weights[f"pairs{end}/gates"] = tf.Variable(gates[:, None])
            self._axes[f"pairs{end}"] = ([(name,) for name in self.vector_names], 1)

    def _add_sizes(self, spec: NetworkSpec) -> None:
        """Divide each summed list by its usual total weight, so that the penalty means for it what it does for an id.

        A size of 0 is yet to be measured. Without a penalty all are 1.
        """
        schema = spec.schema
        self._summed = {at: len(schema.single) + at for at, each in enumerate(schema.bags) if each.combiner == "sum"}
        sizes = np.full((len(self.vector_names), 1), not spec.train.fixed_penalty, np.float32)
        self.frozen["lists/sizes"], self._axes["lists"] = (
            tf.Variable(sizes),
            ([(name,) for name in self.vector_names], 1),
        )

    def _factorisation(self, task: str, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        """Sum the embeddings' linear term and the gated dot products, as (|sum v|^2 - sum |v|^2) / 2, in float32."""
        width, weights = embeddings.shape[2], self._linear[task][1].kernel.value
        is_paired = np.float32(np.arange(width) > 0)
        gates, partner = self._gates[task] * is_paired, tf.zeros([tf.shape(summary)[0], width])
        if summary.shape[1] == width:
            partner = tf.cast(summary, "float32") * np.float32(np.sqrt(SUMMARY_ROWS / LARGE_TABLE))
        if training and native.are_usable():
            return native.factorisation(partner, embeddings, tf.reshape(weights, gates.shape), gates)
        values = flat(embeddings)  # matrix products are the fastest of TensorFlow's ways
        total = tf.matmul(values, tf.reshape(gates[:, :, None] * np.eye(width, dtype=np.float32), [-1, width]))
        own = tf.matmul(tf.square(values), tf.reshape(tf.square(gates), [-1, 1]))
        return tf.matmul(values, weights) + tf.reduce_sum(total * (total / 2 + partner), 1, keepdims=True) - own / 2

    def _start_as_regression(self, spec: NetworkSpec, numbers: Labels) -> None:
        """Make a new model a regression on ids and ramps, from which the rest grows where the rows call for it."""
        width, is_raw = spec.settings.embedding_dim, np.array([[label[0] == "value"] for label in numbers])
        kernel = self._bottom[0].kernel
        kernel.assign(np.where(is_raw, 0, kernel.numpy()))
        self._paces["bottom_0/kernel"] = np.where(is_raw, RAW_PACE, 1).astype(np.float32)
        has_match = np.array(_attends(spec.schema))[:, None]  # it is in the first column, and of use to every task
        for task in spec.tasks:
            (curves, *biases), last = self._linear[task.name], self._towers[task.name][-1]
            last.kernel.assign(tf.zeros_like(last.kernel))
            self._paces[f"{curves.name}/kernel"] = np.where(is_raw, RAW_PACE, CURVE_PACE).astype(np.float32)
            self._paces[f"{curves.name}/kernel"][0] = 1  # the constant, whose noise would move every score
            for layer in biases:
                columns = np.where(has_match, np.arange(width) == 0, _own_column(task, width))
                first, pace = (SIDE_BIAS_START, SIDE_BIAS_PACE) if task.head else (BIAS_START, BIAS_PACE)
                start = (first * _relative_sizes(spec.schema)[:, None] ** 0.125 * columns).reshape(-1, 1)
                layer.kernel.assign(start)
                self._paces[f"{layer.name}/kernel"] = np.float32(pace) * (start > 0)
        if any(task.head for task in spec.tasks):
            self._gradient_shares = _gradient_shares(spec.tasks, width)
            self.layers[0].is_bias = self._gradient_shares[None] == 0


def _own_column(task: AnyTask, width: int) -> Values:
    """Mark the column of the embeddings that holds a task's biases."""
    return np.asarray(np.arange(width) == task.head % width, np.float32)


def _gradient_shares(tasks: Sequence[AnyTask], width: int) -> dict[str | None, Values]:
    """Say how much of each task's gradient, and under None of the towers', reaches each column of the embeddings.

    A column of biases hears only its own task, whatever its weight. The others would drown the evidence of a rare one.
    """
    columns = {task.name: _own_column(task, width) for task in tasks}
    shared = 1 - np.max(list(columns.values()), 0)
    own = {task.name: (SIDE_BIAS_SHARE if task.head else 1) / task.loss_weight for task in tasks}
    return {None: shared, **{name: shared + np.float32(own[name]) * column for name, column in columns.items()}}


def _slowed(values: tf.Tensor, shares: Values | None) -> tf.Tensor:
    """Pass the values on, and these shares of their gradient back."""
    if shares is None:
        return values
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda upstream: upstream * shares))(values)


def _mixed(experts: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
    """Weigh n experts' outputs [batch, n width] by shares [batch, n], as in MMoE (Ma et al., 2018)."""
    count = shares.shape[1]
    return tf.reduce_sum(tf.reshape(experts, [-1, count, experts.shape[1] // count]) * shares[:, :, None], 1)


def _attends(schema: Schema) -> list[bool]:
    """Flag the embeddings that are lists pooled by attention."""
    return [each.combiner == "attention" for each in (*schema.embedded, *schema.vectors)]


def _relative_sizes(schema: Schema) -> Values:
    """Give each table's size as a share of a large one's. A vector tells as many things apart as a large table."""
    rows = [each.rows or LARGE_TABLE for each in (*schema.embedded, *schema.vectors)]
    return np.minimum(1, np.array(rows, np.float32) / LARGE_TABLE)


def through(layers: Sequence[keras.layers.Layer], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values


def flat(embeddings: tf.Tensor) -> tf.Tensor:
    return tf.reshape(embeddings, [tf.shape(embeddings)[0], embeddings.shape[1] * embeddings.shape[2]])


def _size(axis: Axis) -> int:
    return axis if isinstance(axis, int) else len(axis)
