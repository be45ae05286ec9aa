"""Each parameter means what it does to Horovod."""

from functools import partial

import keras
import numpy as np
import pytest
from keras import ops
from pyspark.ml.linalg import DenseVector
from pyspark.sql import functions as sql

from daybreak.spark_ml import KerasEstimator, KerasModel
from tests.spark_ml.models import arrays, estimator, negated, small

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
DATA = arrays()


def test_without_shuffling_it_takes_the_very_steps_of_plain_fit(frame, tmp_path):
    """Epochs go on through the rows where the last one stopped."""
    model, plain, rows = small(), small(), frame.limit(60)
    options = {
        "batch_size": 10,
        "train_steps_per_epoch": 4,
        "epochs": 3,
        "shuffle": False,
        "transformation_fn": negated,
    }
    fitted = estimator(tmp_path, model=model, **options).fit(rows)

    plain.compile(keras.optimizers.Adam(0.01), "mse")
    plain.fit(DATA["x"][:60], -DATA["amount"][:60], 10, 2, 0, shuffle=False)
    np.testing.assert_allclose(fitted.getModel().get_weights()[0], plain.get_weights()[0], atol=1e-5)
    np.testing.assert_array_equal(model.get_weights()[0], small().get_weights()[0])
    assert len(fitted.getHistory()["loss"]) == 3


def test_the_same_run_id_goes_on_and_the_same_seed_repeats(frame, tmp_path):
    stage = estimator(tmp_path, validation=0.25, validation_steps_per_epoch=2).setRunId("a")
    first, second, again = stage.fit(frame), stage.fit(frame), stage.setRunId("b").fit(frame)

    steps = int(first.getModel().optimizer.iterations)
    assert steps == pytest.approx(0.75 * 1203 / 32, abs=2)
    assert int(second.getModel().optimizer.iterations) == 2 * steps
    assert second.getHistory()["val_loss"][0] < first.getHistory()["val_loss"][0]
    assert again.getHistory() == first.getHistory()
    assert len({file.parent for file in (tmp_path / "runs/a").rglob("*.parquet")}) == 1
    with pytest.raises(ValueError, match=r"another model or optimizer than this\. Give another run_id"):
        stage.setOptimizer("sgd").fit(frame)


def test_a_new_rate_counts_when_a_run_goes_on_and_an_average_of_weights_is_the_result(frame, tmp_path):
    def optimizer(rate):
        return keras.optimizers.SGD(rate, use_ema=True, ema_momentum=0.9)

    stage, plain = estimator(tmp_path, optimizer=optimizer(0.1), run_id="a", shuffle=False, batch_size=10), small()
    first = stage.fit(frame.limit(60)).getModel()
    second = stage.setOptimizer(optimizer(1e-5)).fit(frame.limit(60)).getModel()

    plain.compile(optimizer(0.1), "mse")
    plain.fit(DATA["x"][:60], DATA["amount"][:60], 10, 1, 0, shuffle=False)
    np.testing.assert_allclose(first.get_weights()[0], plain.get_weights()[0], atol=1e-5)
    assert float(second.optimizer.learning_rate) == pytest.approx(1e-5)


def test_closures_lambdas_and_partials_stay_themselves_and_lists_follow_the_labels(frame, tmp_path):
    def quantile(level):
        def loss(truth, predicted):
            return ops.maximum(level * (truth - predicted), (level - 1) * (truth - predicted))

        return loss

    x = keras.Input((4,))
    nothing = keras.layers.Lambda(lambda values: ops.zeros_like(values[:, :1]))(x)
    model = keras.Model(x, {name: keras.layers.Dense(1, name=name)(nothing) for name in "zya"})
    losses = [quantile(0.1), quantile(0.9), partial(lambda truth, predicted, by: (truth + by - predicted) ** 2, by=3)]
    rows = frame.withColumns(dict.fromkeys("zya", sql.col("x")[0]))

    fitted = estimator(
        tmp_path, model=model, label_cols=list("zya"), loss=losses, optimizer=keras.optimizers.SGD(0.1), epochs=8
    ).fit(rows)

    found = fitted.getModel()(DATA["x"][:1])
    assert [float(found[name][0, 0]) for name in "zya"] == pytest.approx([-1.28, 1.28, 3], abs=0.2)


def test_callbacks_set_the_rate_and_the_checkpoint_callback_picks_the_result(frame, tmp_path):
    ruin = keras.callbacks.LearningRateScheduler(lambda epoch, rate: 30.0 if epoch == 2 else rate)
    best = keras.callbacks.ModelCheckpoint("unused.keras", save_best_only=True)
    fitted = estimator(tmp_path, validation="held", epochs=3, callbacks=[ruin], checkpoint_callback=best).fit(frame)

    history, held = fitted.getHistory(), DATA["held"]
    assert history["learning_rate"] == pytest.approx([0.01, 0.01, 30])
    assert history["val_loss"][2] > 2 * history["val_loss"][1]
    found = fitted.getModel().evaluate(DATA["x"][held], DATA["amount"][held], verbose=0)
    assert found == pytest.approx(history["val_loss"][1], rel=1e-4)


def test_a_compiled_model_with_classes_for_labels_gives_vectors(frame, tmp_path):
    model = keras.Sequential([keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
    stage = KerasEstimator(model=model, store=tmp_path, feature_cols="x", label_cols="kind", num_proc=1, epochs=2)
    fitted = stage.fit(frame)

    assert fitted.getHistory()["accuracy"][-1] > 0.9
    row = fitted.transform(frame).first()
    assert isinstance(row["kind__output"], DenseVector)
    np.testing.assert_allclose(row["kind__output"], fitted.getModel()(np.array([row["x"]]))[0], atol=1e-5)


def test_transform_keeps_other_columns_exactly_and_a_null_feature_has_no_output(cluster):
    schema = "id long, `a.b` array<float>, note string, price decimal(38, 10), seen timestamp, tags map<string, int>"
    rows = [
        (2**63 - 1, [1.0, 2, 3, 4], None),
        (None, None, "é"),
        (2**53 + 1, [0.0, None, 0, 0], ""),
        (-1, [0.0] * 4, "b"),
    ]
    rows = [
        (number, x and [item if item is None else float(item) for item in x], note, None, None, {"a": None})
        for number, x, note in rows
    ]
    frame, model = cluster.session.createDataFrame(rows, schema), small()

    stage = KerasModel(model=model, feature_columns=["a.b"], label_columns=["y"])
    scored = stage.setOutputCols(["score"]).transform(frame)

    assert scored.drop("score").schema == frame.schema
    found = scored.collect()
    assert [row[:-1] for row in found] == [tuple(row) for row in frame.collect()]
    first, last = model(np.float32([[1, 2, 3, 4], [0] * 4])).numpy()[:, 0]
    assert [row["score"] for row in found] == [pytest.approx(first, abs=1e-5), None, None, pytest.approx(last)]


def late(column, value):
    return sql.when(sql.col("id") == int(DATA["id"][-1]), value).otherwise(sql.col(column))


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({"feature_cols": ["code"]}, {}, "'code' has a row of 1 values, and the model takes 4"),
        ({"label_cols": ["vector"]}, {}, "'vector' has a row of 4 values, and the model takes 1"),
        ({"label_shapes": [[-1, 2]]}, {}, "'amount' has a row of 1 values, and the model takes 2"),
        ({"feature_cols": ["x", "code"]}, {}, r"1 inputs, and the feature columns are \['x', 'code'\]"),
        ({"label_cols": ["amount", "kind"]}, {}, "1 outputs, and the label columns are"),
        ({"label_cols": ["amonut"]}, {}, "no column 'amonut'.*Did you mean 'amount'"),
        ({}, {"x": lambda: late("x", sql.slice("x", 1, 3))}, "'x' has a row of 3 values"),
        ({}, {"amount": lambda: late("amount", None)}, "'amount' has a null"),
        ({}, {"amount": lambda: sql.lit("a")}, "'amount' holds string values"),
        ({"validation": "held"}, {"held": lambda: sql.lit(0)}, "leaves no rows to validate on"),
        ({"validation": 1.5}, {}, "validation=1.5 is wrong"),
        ({"store": None}, {}, "store is required"),
        ({"loss": None}, {}, "loss is required"),
        ({"loss": "nonsense"}, {}, "nonsense"),
        ({"data_module": dict}, {}, "data_module=.* is wrong"),
        ({"backend": object()}, {}, "backend must be a SparkBackend"),
        ({}, {"x": lambda: sql.lit(b"png")}, "'x' holds binary values.*transformation_fn"),
        ({"transformation_fn": dict}, {"x": lambda: sql.lit(b"png")}, "After transformation_fn, 'x' holds binary"),
        ({"transformation_fn": lambda row: row | {"x": [1, 2]}}, {}, "After transformation_fn, 'x' has a row of 2"),
        ({"transformation_fn": lambda row: row | {"amount": None}}, {}, "After transformation_fn, 'amount' has a null"),
        ({"transformation_fn": lambda row: None}, {}, "transformation_fn must return the row"),
        ({"transformation_fn": lambda row: row["y"]}, {"x": lambda: sql.lit(b"png")}, "transformation_fn fails.*'y'"),
        ({"batchsize": 4}, {}, "no parameter 'batchsize'. Did you mean 'batch_size'"),
    ],
)
def test_what_does_not_fit_is_named_before_any_rank_starts(frame, tmp_path, parameters, change, message, monkeypatch):
    monkeypatch.setattr("daybreak.spark_ml.estimator.launch_ranks", lambda *_: pytest.fail("Ranks were started."))

    with pytest.raises(ValueError, match=message):
        estimator(tmp_path).setParams(**parameters).fit(
            frame.withColumns({name: make() for name, make in change.items()})
        )


@pytest.mark.filterwarnings("error:.*has no effect")
def test_what_has_no_effect_is_accepted_with_a_warning_through_a_parameter_map_too(frame, tmp_path):
    stage = estimator(tmp_path).setTrainReaderNumWorker(1).setInMemoryCacheAll(True)
    idle = {
        "train_reader_num_workers": 4,
        "val_reader_num_workers": 2,
        "reader_pool_type": "process",
        "mp_start_method": "spawn",
        "shuffle_buffer_size": 1000,
        "compress_sparse_cols": True,
        "continuous_cols": ["x"],
        "categorical_cols": [],
        "transformation_edit_fields": [("x", np.float32, (4,), False)],
        "transformation_removed_fields": ["id"],
        "backward_passes_per_step": 2,
    }

    assert (stage.getTrainReaderNumWorker(), stage.getInMemoryCacheAll(), stage.getBatchSize()) == (1, True, 32)
    with pytest.warns(UserWarning, match="mp_start_method='spawn' has no effect"):
        KerasEstimator(mp_start_method="spawn")
    with pytest.warns(UserWarning, match="has no effect") as caught:
        fitted = stage.fit(frame.limit(64), {stage.getParam(name): value for name, value in idle.items()})
    assert {str(each.message).partition("=")[0] for each in caught} >= idle.keys()
    assert int(fitted.getModel().optimizer.iterations) == 2
