"""Both stages among Spark ML's own, saved and loaded."""

import json
import sys
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import StandardScaler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

from daybreak.errors import PermanentError
from daybreak.spark_ml import KerasEstimator, KerasModel
from tests.spark_ml.models import Halved, estimator, negated, small, squared_error

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]


def outputs(model, frame):
    return dict(model.transform(frame).select("id", "amount__output").collect())


def test_a_pipeline_is_saved_fitted_and_saved_again(frame, tmp_path):
    model = keras.Sequential([keras.Input((4,)), Halved(), keras.layers.Dense(1)])
    own = {"loss": squared_error, "transformation_fn": negated, "metrics": [keras.metrics.MeanAbsoluteError("off")]}
    callbacks = [
        keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=1),
        keras.callbacks.CSVLogger(tmp_path / "a"),
    ]
    stage = estimator(tmp_path, model=model, feature_cols=["scaled"], epochs=5, callbacks=callbacks, **own)
    Pipeline(stages=[StandardScaler(inputCol="vector", outputCol="scaled"), stage]).save(str(tmp_path / "pipeline"))

    loaded = Pipeline.load(str(tmp_path / "pipeline"))
    (fitted := loaded.fit(frame)).save(str(tmp_path / "model"))
    again = PipelineModel.load(str(tmp_path / "model"))

    restored = loaded.getStages()[1]
    assert (restored.uid, restored.getTransformationFn(), restored.getLoss()) == (stage.uid, negated, squared_error)
    assert {name: len(values) for name, values in again.stages[1].getHistory().items()} == {"loss": 2, "off": 2}
    assert outputs(again, frame) == outputs(fitted, frame)


@pytest.mark.full
def test_cross_validation_picks_the_better_setting(frame, tmp_path):
    stage = estimator(tmp_path, optimizer="sgd")
    grid = ParamGridBuilder().addGrid(stage.batch_size, [2000, 8]).build()
    judge = RegressionEvaluator(labelCol="amount", predictionCol="amount__output")
    fitted = CrossValidator(estimator=stage, estimatorParamMaps=grid, evaluator=judge, numFolds=2, seed=1).fit(frame)
    fitted.save(str(tmp_path / "best"))

    assert fitted.avgMetrics[1] < fitted.avgMetrics[0] / 2
    assert judge.evaluate(CrossValidatorModel.load(str(tmp_path / "best")).transform(frame)) < fitted.avgMetrics[1]


@pytest.fixture
def script(monkeypatch):
    """Define functions as the program's own script would."""

    def define(code):
        exec(code, names := {"__name__": "__main__"})
        for name in (name for name in names if not name.startswith("__")):
            monkeypatch.setattr(sys.modules["__main__"], name, names[name], raising=False)
        return names

    return define


def test_an_estimator_finds_a_scripts_functions_by_name_and_does_not_fit_without_the_rest(frame, tmp_path, script):
    names = script("def same(row): return row\ndef say(*_): pass")
    local = {
        "loss": partial(squared_error),
        "model": keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x[:, :1])]),
    }
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=names["say"])]
    with pytest.warns(UserWarning, match="Only the names of .*__main__:same.*<lambda>"):
        estimator(tmp_path, transformation_fn=names["same"], callbacks=callbacks, **local).save(str(tmp_path / "a"))

    with pytest.warns(UserWarning, match="^(loss|model) is not loaded"):
        loaded = KerasEstimator.load(str(tmp_path / "a"))

    assert (loaded.getTransformationFn(), loaded.getCallbacks()[0].on_epoch_end) == (names["same"], names["say"])
    with pytest.raises(ValueError, match=r"model was not loaded .*<lambda>\. Set it again"):
        loaded.fit(frame)
    with pytest.raises(ValueError, match=r"loss was not loaded .*<partial>"):
        loaded.setModel(small()).fit(frame)


def test_a_fitted_model_loads_without_its_loss(cluster, tmp_path):
    (model := small()).compile("sgd", lambda truth, predicted: truth - predicted)
    with pytest.warns(UserWarning, match="A loaded KerasModel predicts without them"):
        KerasModel(model=model).save(path := str(tmp_path / "model"))

    loaded = KerasModel.load(path).getModel()

    assert (len(loaded.layers), loaded.compiled) == (2, False)
    np.testing.assert_array_equal(loaded.get_weights()[0], model.get_weights()[0])


def test_a_network_with_a_scripts_code_predicts_the_same_after_the_script_has_changed(cluster, tmp_path, script):
    scaled = script("def scaled(x): return x * 3")["scaled"]
    inputs = {"x": keras.Input((2,), name="x"), "word": keras.Input((), dtype="string", name="word")}
    code = keras.layers.Embedding(3, 2)(keras.layers.StringLookup(vocabulary=["a", "b"])(inputs["word"]))
    hidden = keras.layers.Dropout(0.5)(inputs["x"] + code)
    model = keras.Model(inputs, {"z": keras.layers.Dense(1, scaled)(hidden), "y": keras.layers.Dense(2)(hidden)})
    with pytest.warns(UserWarning, match="__main__:scaled.*predicts without them"):
        KerasModel(model=model, feature_columns=["word", "x"], label_columns=["z", "y"]).save(
            path := str(tmp_path / "a")
        )
    script("def scaled(x): return x")

    rows = cluster.session.createDataFrame([("b", [1.0, 2.0])], "word string, x array<float>").coalesce(1)
    found = (loaded := KerasModel.load(path)).transform(rows).first()

    expected = model({"x": tf.constant([[1.0, 2.0]]), "word": tf.constant(["b"])})
    np.testing.assert_allclose([found["z__output"], *found["y__output"]], [*expected["z"][0], *expected["y"][0]], 1e-5)
    with keras.saving.custom_object_scope({"scaled": scaled}):
        assert len(KerasModel.load(path).getModel().layers) == len(model.layers)
    loaded.getModel().save(file := tmp_path / "graph.keras")
    with pytest.raises(TypeError, match="Could not locate class 'TracedNetwork'"):
        keras.saving.load_model(file, safe_mode=True)


@pytest.mark.full
def test_a_network_that_calls_python_says_what_loading_needs(cluster, tmp_path):
    def doubled(x):
        return tf.ensure_shape(tf.numpy_function(lambda x: x * 2, [x], tf.float32), x.shape)

    model = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(doubled, output_shape=(4,))])
    with (
        pytest.warns(UserWarning, match="must be given them again"),
        pytest.warns(UserWarning, match=r"calls Python.*custom_object_scope that has \['doubled'\]"),
    ):
        KerasModel(model=model).save(path := str(tmp_path / "model"))

    with pytest.raises(PermanentError, match="<doubled>, which has no import path"):
        KerasModel.load(path)


def test_a_newer_format_or_another_stage_is_refused(cluster, tmp_path):
    KerasModel(model=small()).save(path := str(tmp_path / "model"))
    with pytest.raises(
        PermanentError, match=r"has a daybreak\.spark_ml\.KerasModel, and not Daybreak's KerasEstimator"
    ):
        KerasEstimator.load(path)
    (file,) = (tmp_path / "model/metadata").glob("part-*")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    file.with_name(f".{file.name}.crc").unlink()

    with pytest.raises(PermanentError, match=r"format version 2.*Upgrade Daybreak"):
        KerasModel.load(path)
