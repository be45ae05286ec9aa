"""The native operations against TensorFlow's own, at sizes that fill several chunks and at those that fill no tile."""

import ctypes

import numpy as np
import pytest

from daybreak.config.models import Dcnv2Settings
from daybreak.config.training import TrainConfig
from daybreak.features.schema import Input, Schema
from daybreak.native.build import ensure_operations
from daybreak.tasks.task import ONE_TASK

pytestmark = pytest.mark.slow


@pytest.fixture
def compare(monkeypatch):
    """Require of a function's tensors that 1 and 4 threads give the same bits, and TensorFlow about the same."""
    import tensorflow as tf

    from daybreak.cores import cores
    from daybreak.native import operations

    assert operations.are_usable(), operations.obstacle()
    set_threads = ctypes.CDLL(str(ensure_operations())).daybreak_set_threads

    def results(compute, threads, is_native=True):
        set_threads(threads)
        monkeypatch.setattr(operations, "are_usable", lambda: is_native)
        return [np.asarray(tf.convert_to_tensor(each), np.float64) for each in tf.nest.flatten(compute())]

    def check(compute, tolerance=1e-5):
        for four, one, stock in zip(results(compute, 4), results(compute, 1), results(compute, 1, False), strict=True):
            np.testing.assert_array_equal(four, one)
            np.testing.assert_allclose(one, stock, atol=tolerance * np.abs(stock).max(initial=0))

    yield check
    set_threads(cores())


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_gradients(function, *inputs):
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    return output, tape.gradient(output, inputs, tf.cast(normal(*output.shape), output.dtype))


@pytest.mark.parametrize(
    "shape", [(300, 26, 16), (3, 0, 4), (0, 3, 16), (2, 1, 1), (3, 15, 7), (3, 16, 8), (3, 17, 17), (2, 49, 40)]
)
@pytest.mark.parametrize(("kind", "tolerance"), [("float32", 1e-5), ("bfloat16", 2**-6)])
def test_dots_and_their_gradients(compare, shape, kind, tolerance):
    import tensorflow as tf

    from daybreak.models.dlrm import dot_interaction

    vectors = tf.cast(normal(shape[0], shape[2]), kind), tf.cast(normal(*shape), kind)

    compare(lambda: with_gradients(lambda *x: dot_interaction(*x, training=True), *vectors), tolerance)


@pytest.mark.parametrize(("rows", "width", "bottom"), [(300, 16, 16), (5, 3, 4), (0, 1, 1)])
def test_the_linear_term_and_pairs_of_a_network_and_their_gradients(compare, rows, width, bottom):
    import tensorflow as tf

    from daybreak.models.dcnv2 import DCNv2
    from daybreak.training.network import NetworkSpec

    ids = (Input(name=name, kind="categorical", rows=9) for name in "abc")
    schema = Schema(inputs=(Input(name="x", kind="numeric"), *ids))
    settings = Dcnv2Settings(kind="dcnv2", embedding_dim=width, bottom_mlp=(bottom,), top_mlp=(1,), cross_layers=1)
    network = DCNv2(NetworkSpec(settings, schema, ONE_TASK, TrainConfig()))
    network.weights["pairs/gates"].assign(normal(3, 1))

    def logits(embeddings, *_):
        return network.logits(normal(rows, 1), embeddings, training=True)["score"]

    compare(lambda: with_gradients(logits, tf.constant(normal(rows, 3, width)), *network.weights.values()))


@pytest.mark.parametrize("rows", [0, 1100])
def test_ramps_of_numbers_that_may_be_missing_or_infinite(compare, rows):
    from daybreak.models.ramps import Ramps

    ramps, numbers = Ramps([Input(name=name, kind="numeric") for name in "abc"]), normal(rows, 3)
    ramps.adapt(normal(200, 3))
    numbers[::3, 0], numbers[::5, 1], numbers[::7, 2] = np.nan, np.inf, -np.inf

    compare(lambda: ramps(numbers, training=True))


def rule_named(name):
    import tensorflow as tf

    from daybreak.embeddings.optimizers import Posterior, rule_for

    return Posterior(tf.Variable(3.0)) if name == "posterior" else rule_for(name, 0.9)


@pytest.mark.parametrize(("rule", "width"), [("adagrad", 16), ("posterior", 16), ("posterior", 1), ("adam", 21)])
def test_lookups_and_updates_of_tables(compare, rule, width):
    import tensorflow as tf

    from daybreak.embeddings import DistributedEmbeddings

    schema = Schema(inputs=tuple(Input(name=str(rows), kind="categorical", rows=rows) for rows in (9, 20_000)))
    ids = np.random.default_rng(0).zipf(1.05, (3, 12_000, 2)) % [9, 20_000]

    def train():
        layer, found = DistributedEmbeddings(schema, width, optimizer=rule_named(rule)), []
        for batch in (*ids, ids[0, :0]):
            with tf.GradientTape() as tape:
                found.append(layer(batch, training=True))
            gradients = tape.gradient(found[-1], layer.trainable_weights, tf.abs(normal(*found[-1].shape)))
            layer.apply_totals(layer.total_gradients(gradients), 0.1, scale=0.5)
        return found, [weight.numpy() for weight in layer.weights]

    compare(train, 1e-4)


@pytest.mark.parametrize("rule", ["adagrad", "adam"])
@pytest.mark.parametrize(
    ("shape", "rate"), [((5,), ()), ((5, 3), (5, 1)), ((3, 3), (3,)), ((2, 3, 4), ()), ((), ()), ((0, 3), ())]
)
def test_updates_of_dense_weights_leave_alone_what_was_read_before(compare, rule, shape, rate):
    import tensorflow as tf

    from daybreak.embeddings.optimizers import apply_whole

    def train():
        zeros = tf.zeros(shape)  # the variables share its memory, until they are written to
        variables = [tf.Variable(zeros) for _ in range(1 + rule_named(rule).slots)]
        for number in (1.0, 2.0):
            gradient = tf.constant(normal(*shape) + number)
            apply_whole(rule_named(rule), variables, gradient, tf.abs(normal(*rate)), tf.constant(number))
        return zeros, variables

    compare(train, 1e-4)


@pytest.mark.parametrize("bad", [-1, 4, 2**62, -(2**63)])
def test_a_row_that_is_not_there_is_an_error_and_nothing_is_written(bad):
    import tensorflow as tf

    from daybreak.native import operations as native

    matrix, state, ones = tf.Variable(tf.zeros([4, 2])), tf.Variable(tf.zeros([4, 2])), tf.ones([2, 2])
    rows = tf.constant([1, bad], tf.int64)
    for attempt in (
        lambda: native.gather(matrix, rows),
        lambda: native.take(tf.zeros([4, 2]), rows),
        lambda: native.sums_by_place(ones, rows, 4),
        lambda: native.update("adagrad", [1.0, 1e-8], [matrix, state], rows, ones, 1.0, 0.1),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"Row {bad} is not among the 4"):
            attempt()

    assert not np.any([matrix, state])


def test_shapes_that_do_not_fit_are_an_error():
    import tensorflow as tf

    from daybreak.native import operations as native

    matrix, small, rows = tf.Variable(tf.zeros([4, 2])), tf.Variable(tf.zeros([1, 2])), tf.constant([3], tf.int64)
    for attempt in (
        lambda: native.dots(tf.ones([3, 2]), tf.ones([4, 5, 2])),
        lambda: native.sums_by_place(tf.ones([2, 2]), rows, 4),
        lambda: native.update("adagrad", [1.0, 1e-8], [matrix, small], rows, tf.ones([1, 2]), 1.0, 0.1),
        lambda: native.update("adagrad", [1.0, 1e-8], [matrix], rows, tf.ones([1, 2]), 1.0, 0.1),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            attempt()
