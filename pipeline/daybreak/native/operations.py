"""The native operations, with their shapes and gradients.

Each has an equal in TensorFlow's own operations where it is called. That is what a GPU, XLA and an exported model run.
No result depends on the number of threads.
"""

import ctypes
import math
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import variable_accessed

from daybreak.cores import cores
from daybreak.distributed.devices import on_gpu
from daybreak.errors import PermanentError
from daybreak.native.build import ensure_operations


def are_usable() -> bool:
    """Tell whether what is being traced may use these operations. An export must not ask."""
    return not on_gpu() and tf.__internal__.get_enclosing_xla_context() is None and not obstacle()


@cache
def obstacle() -> str | None:
    """Load the operations, building them if need be. Where that cannot be done, say why."""
    try:
        _library()
    except (PermanentError, OSError, tf.errors.NotFoundError) as error:
        return str(error)
    return None


@cache
def _library() -> Any:
    path = str(ensure_operations())
    library = tf.load_op_library(path)
    threads = tf.config.threading.get_intra_op_parallelism_threads() or int(os.getenv("TF_NUM_INTRAOP_THREADS") or 0)
    ctypes.CDLL(path).daybreak_set_threads(threads or cores())
    return library


def distinct(keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Find the distinct int64 keys and each key's place among them, as `tf.unique` does."""
    found, places = _library().daybreak_distinct(keys)
    return tf.ensure_shape(found, [None]), tf.ensure_shape(places, keys.shape)


def gather(matrix: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Gather a variable's rows. The gradient is sparse."""
    variable_accessed(matrix)
    return tf.ensure_shape(_library().daybreak_gather(matrix.handle, rows), [None, matrix.shape[1]])


@tf.RegisterGradient("DaybreakGather")  # type: ignore[untyped-decorator]
def _gather_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.IndexedSlices, None]:
    handle, rows = op.inputs
    return tf.IndexedSlices(upstream, rows, tf.raw_ops.VariableShape(input=handle, out_type=tf.int64)), None


def take(matrix: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Gather a tensor's rows. It has no gradient."""
    return tf.ensure_shape(_library().daybreak_take(matrix, rows), [None, matrix.shape[1]])


def sums_by_place(values: tf.Tensor, places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Sum the rows of a matrix, as `unsorted_segment_sum` does."""
    sums = _library().daybreak_sum_by_place(values, places, tf.cast(count, tf.int64))
    return tf.ensure_shape(sums, [None, values.shape[1]])


def update(
    kernel: str,
    constants: Sequence[tf.Tensor | float],
    variables: Sequence[tf.Variable],
    rows: tf.Tensor,
    gradient: tf.Tensor,
    scale: tf.Tensor | float,
    rates: tf.Tensor,
) -> None:
    """Move distinct rows of a weight and its state, by a rule of tables.h. There is one rate, or one for each row."""
    rows, gradient = tf.cast(rows, tf.int64), tf.reshape(gradient, [-1, math.prod(variables[0].shape[1:])])
    rates, handles = tf.reshape(tf.cast(rates, tf.float32), [-1]), [variable.handle for variable in variables]
    getattr(_library(), f"daybreak_{kernel}")(rows, gradient, scale, rates, tf.stack(constants), handles)


def dots(summary: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
    """[batch, width] and [batch, n, width] -> the summary, and then the dot products of all n + 1 vectors."""
    _, count, width = embeddings.shape
    return tf.ensure_shape(_library().daybreak_dots(summary, embeddings), [None, width + count * (count + 1) // 2])


@tf.RegisterGradient("DaybreakDots")  # type: ignore[untyped-decorator]
def _dots_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    return _shaped_like(op.inputs, _library().daybreak_dots_gradient(*op.inputs, upstream))


def factorisation(summary: tf.Tensor, embeddings: tf.Tensor, weights: tf.Tensor, gates: tf.Tensor) -> tf.Tensor:
    """Compute sum_i w_i . e_i + sum_(i<j) v_i . v_j as [batch, 1], where v_0 is the summary and v_i is g_i * e_i.

    Weights and gates are [n, width].
    """
    return tf.ensure_shape(_library().daybreak_factorisation(summary, embeddings, weights, gates), [None, 1])


@tf.RegisterGradient("DaybreakFactorisation")  # type: ignore[untyped-decorator]
def _factorisation_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    *of_vectors, shares = _library().daybreak_factorisation_gradient(*op.inputs, upstream)
    return _shaped_like(op.inputs, [*of_vectors, *tf.unstack(tf.reduce_sum(shares, 0), 2)])


def ramps(numbers: tf.Tensor, knots: tf.Tensor) -> tf.Tensor:
    """[batch, n] and knots [4, n, ramps] -> [batch, n ramps]. It has no gradient."""
    return tf.ensure_shape(_library().daybreak_ramps(numbers, knots), [None, knots.shape[1] * knots.shape[2]])


def _shaped_like(inputs: Sequence[tf.Tensor], gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.ensure_shape(gradient, each.shape) for each, gradient in zip(inputs, gradients, strict=True)]
