"""Both stages among Spark ML's own, saved and loaded."""

import json

import keras
import pytest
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


@pytest.mark.parametrize(
    "parameters",
    [
        {"transformation_fn": lambda row: row},
        {"loss": lambda truth, predicted: truth - predicted},
        {"callbacks": [keras.callbacks.LearningRateScheduler(lambda _, rate: rate)]},
        {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: None)]},
        {"model": keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x[:, :1])])},
    ],
)
def test_what_has_no_import_path_is_refused_and_an_earlier_copy_stays(cluster, tmp_path, parameters):
    (earlier := tmp_path / "earlier").write_text("kept")

    with pytest.raises(ValueError, match=f"^{next(iter(parameters))} cannot be saved"):
        estimator(tmp_path, **parameters).write().overwrite().save(str(tmp_path))

    assert earlier.read_text() == "kept"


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
