"""What programs written for Horovod's estimator do, beyond plain columns and parameters."""

import inspect
import json
import os
import subprocess
import sys

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from pyspark.ml import PipelineModel
from pyspark.ml.linalg import Vectors

from daybreak.distributed.horovod_build import ensure_horovod
from daybreak.spark_ml import KerasEstimator, KerasModel
from daybreak.spark_ml.columns import Column
from daybreak.spark_ml.gpus import gpus_shown, without_hiding
from tests.spark_ml.models import arrays, estimator, small

pytestmark = pytest.mark.slow
DATA = arrays()


@pytest.fixture
def horovod():
    ensure_horovod()
    import horovod.spark.keras

    return horovod.spark


def test_each_parameter_and_accessor_of_horovods_stages_is_there(horovod):
    for ours, theirs in ((KerasEstimator, horovod.keras.KerasEstimator), (KerasModel, horovod.keras.KerasModel)):
        accessors = [name for name in dir(theirs) if name[:3] in ("get", "set", "fit") and "get_" not in name]

        assert {*inspect.signature(theirs).parameters, *(each.name for each in theirs().params)} <= ours.SPECS.keys()
        assert [name for name in accessors if not hasattr(ours, name)] == []


def test_transformation_fn_turns_any_column_into_what_the_model_takes(cluster, tmp_path, here):
    """Encoded images, lists of any length, nulls, vectors of another size, and words for labels."""
    pixels = np.random.default_rng(0).integers(256, size=(12, 4, 4, 3), dtype=np.uint8)
    rows = [
        (tf.io.encode_png(image).numpy(), [None, [], ["a", "b"]][at % 3], Vectors.sparse(at + 1, [at], [2.0]), word)
        for at, (image, word) in enumerate(zip(pixels, ["cat", "dog"] * 6, strict=True))
    ]
    frame = cluster.session.createDataFrame(rows, ["content", "tags", "vector", "animal"]).coalesce(1)

    def decode(row):
        return {
            "content": tf.io.decode_png(row["content"]) / 255,
            "tags": -1 if row["tags"] is None else len(row["tags"]),
            "vector": row["vector"].argmax() / 10,
            "animal": ["cat", "dog"].index(row["animal"]),
        }

    def build():
        keras.utils.set_random_seed(0)
        inputs = [keras.Input((4, 4, 3)), keras.Input((1,)), keras.Input((1,))]
        joined = keras.layers.Concatenate()([keras.layers.Flatten()(each) for each in inputs])
        return keras.Model(inputs, keras.layers.Dense(2, "softmax")(joined))

    compiled = {"optimizer": "sgd", "loss": "sparse_categorical_crossentropy"}
    columns = {"feature_cols": ["content", "tags", "vector"], "label_cols": ["animal"], "transformation_fn": decode}
    stage = estimator(tmp_path, model=build(), batch_size=4, shuffle=False, **compiled, **columns)
    fitted = stage.setDataModule("petastorm").fit(frame)

    (plain := build()).compile(**compiled)
    plain.fit([pixels / 255, np.tile([-1, 0, 2], 4), np.arange(12) / 10], np.arange(12) % 2, 4, 1, 0, shuffle=False)
    np.testing.assert_allclose(fitted.getModel().get_weights()[0], plain.get_weights()[0], atol=1e-6)
    with pytest.raises(ValueError, match=r"'content' holds binary.*transform does not apply transformation_fn"):
        fitted.transform(frame)


def test_a_null_in_an_array_never_becomes_a_number_and_leaves_other_rows_exact():
    column = Column(name="ids", key="x0", kind="array", item="bigint", depth=1, shape=(2,), is_transformed=True)

    whole, holed, absent = column.values(pa.table({"x0": [[2**53 + 1, 1], [2**53 + 1, None], None]}))

    assert (whole.tolist(), holed, absent) == ([2**53 + 1, 1], [2**53 + 1, None], None)
    for unfilled in (holed, np.array(holed), absent):
        with pytest.raises(ValueError, match="After transformation_fn, 'ids' has a null"):
            column.stacked([whole, unfilled])


class Length(keras.layers.Layer):
    def call(self, values):
        return tf.cast(tf.strings.length(values), tf.float32)


@pytest.mark.full
@pytest.mark.parametrize(("kind", "value"), [("binary", b"\xff\0\0"), ("array<string>", ["abc"])])
def test_bytes_and_text_reach_a_model_that_takes_strings_whole(cluster, tmp_path, here, kind, value):
    model = keras.Sequential([keras.Input((1,), dtype="string"), Length(), keras.layers.Dense(1, None, False, "ones")])
    frame = cluster.session.createDataFrame([(value, 3.0)], f"x {kind}, amount double").coalesce(1)

    fitted = estimator(tmp_path, model=model, optimizer="sgd", data_module="petastorm").fit(frame)

    assert (fitted.getHistory()["loss"], fitted.transform(frame).first()["amount__output"]) == ([0], 3)


@pytest.mark.full
def test_fit_on_parquet_reads_horovods_store_with_a_function_that_only_ranks_can_run(cluster, tmp_path, here, horovod):
    store = horovod.common.store.Store.create(str(tmp_path))
    for name, rows in (("train", slice(64)), ("val", slice(64, 80))):
        table = pa.table({"x": DATA["x"][rows].tolist(), "amount": DATA["amount"][rows]})
        pq.write_to_dataset(table, tmp_path / f"intermediate_{name}_data")

    def after_the_start(row):
        next((tmp_path / "runs/a").iterdir())
        return row

    backend = horovod.common.backend.SparkBackend(num_proc=2)
    options = {"backend": backend, "num_proc": None, "validation": 0.1, "transformation_fn": after_the_start}
    fitted = estimator(store, run_id="a", **options).fit_on_parquet()

    model = fitted.getModel()
    assert int(model.optimizer.iterations) == 1
    error = np.mean((model(DATA["x"][64:80]).numpy()[:, 0] - DATA["amount"][64:80]) ** 2)
    assert fitted.getHistory()["val_loss"] == pytest.approx([error], rel=1e-4)


def test_a_store_with_an_endpoint_of_its_own_and_two_numbers_of_ranks_are_refused(frame, tmp_path, horovod):
    store = horovod.common.store.Store.create(str(tmp_path), storage_options={"auto_mkdir": True})

    with pytest.raises(ValueError, match="storage_options"):
        estimator(store).fit(frame)
    with pytest.raises(ValueError, match="without num_proc"):
        estimator(tmp_path, backend=horovod.common.backend.SparkBackend(2)).fit(frame)


@pytest.mark.full
def test_nvtabulars_programs_feed_inputs_by_name(frame, tmp_path, here, horovod):
    inputs = [keras.Input((1,), name="weight"), keras.Input((4,), name="x")]
    model = keras.Model(inputs, inputs[0] * small()(inputs[1]))
    options = {"data_module": horovod.keras.datamodule.NVTabularDataModule, "feature_cols": ["x", "weight"]}

    with pytest.warns(UserWarning, match="NVTabularDataModule has no effect"):
        fitted = estimator(tmp_path, model=model, **options).fit(frame.limit(10))

    assert fitted.getFeatureColumns() == ["weight", "x"]


@pytest.mark.parametrize(("visible", "for_ranks"), [("-1", None), ("", None), ("2,3", "2,3")])
def test_gpus_that_the_script_hides_from_itself_are_not_hidden_from_the_ranks(monkeypatch, visible, for_ranks):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert without_hiding(os.environ).get("CUDA_VISIBLE_DEVICES") == for_ranks
    with gpus_shown():
        assert os.environ.get("CUDA_VISIBLE_DEVICES") == for_ranks
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


PROGRAM = """
import json, os, sys
import numpy as np
import tensorflow as tf
from horovod.spark.common.backend import SparkBackend
from horovod.spark.common.store import Store
from pyspark.ml import Pipeline
from pyspark.sql import SparkSession
from tensorflow import keras

import daybreak.spark_ml as hvd
from daybreak.spark_ml import BestModelCheckpoint, LearningRateWarmupCallback

os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
values = np.random.default_rng(0).uniform(size=(200, 2)).astype(np.float32)
rows = [(row.tobytes(), 4.0 * float(row[0]), at % 5 == 0) for at, row in enumerate(values)]
frame, highest = spark.createDataFrame(rows, "x binary, sales double, held boolean"), 5.0

def decode(row):
    row["x"] = np.frombuffer(row["x"], np.float32)
    return row

def bounded(x):
    return tf.sigmoid(x) * highest

def worst(truth, predicted):
    return tf.reduce_max(tf.abs(truth - predicted))

class Environment(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["is_hidden"] = float("CUDA_VISIBLE_DEVICES" in os.environ)
        logs["given"] = float(os.environ["GIVEN"])

estimator = hvd.KerasEstimator(
    backend=SparkBackend(num_proc=2, env={"GIVEN": "7"}, stdout=sys.stdout, prefix_output_with_timestamp=True),
    store=Store.create("the store"),
    model=keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, activation=bounded)]),
    optimizer=keras.optimizers.SGD(0.02, momentum=0.9),
    loss="mse",
    metrics=[worst],
    custom_objects={"bounded": bounded, "worst": worst},
    feature_cols=["x"],
    label_cols=["sales"],
    validation="held",
    batch_size=8,
    epochs=4,
    verbose=2,
    transformation_fn=decode,
    train_reader_num_workers=4,
    mp_start_method="spawn",
    callbacks=[LearningRateWarmupCallback(0.04, warmup_epochs=2), Environment()],
    checkpoint_callback=BestModelCheckpoint(monitor="val_loss"),
)
Pipeline(stages=[estimator]).save("pipeline")
loaded = Pipeline.load("pipeline")
loaded.getStages()[0].setBackend(estimator.getBackend())  # its env is not saved
fitted = loaded.fit(frame)
fitted.save("model")
json.dump(fitted.stages[0].getModel()(np.float32([[0.25, 0.5]])).numpy().item(), open("expected.json", "w"))
"""


@pytest.mark.full
def test_a_script_runs_on_two_ranks_and_another_program_scores_with_what_it_saved(cluster, tmp_path, horovod):
    (tmp_path / "train.py").write_text(PROGRAM)
    variables = os.environ | {"PYSPARK_PYTHON": sys.executable}
    done = subprocess.run(
        [sys.executable, "train.py"], check=False, cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]

    loaded = PipelineModel.load(str(tmp_path / "model"))
    scored = loaded.transform(cluster.session.createDataFrame([([0.25, 0.5],)], "x array<float>").coalesce(1))

    history = loaded.stages[0].getHistory()
    assert scored.first()["sales__output"] == pytest.approx(json.loads((tmp_path / "expected.json").read_text()))
    assert min(history["val_loss"]) < 0.1
    assert history["lr"] == pytest.approx([0.03, 0.04, 0.04, 0.04])
    assert (history["is_hidden"][0], history["given"][0]) == (0, 7)
    assert "mp_start_method='spawn' has no effect" in done.stderr
    assert (tmp_path / "the store/runs").is_dir()
