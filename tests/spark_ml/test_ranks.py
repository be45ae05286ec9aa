"""The estimator on two real ranks, against plain Keras."""

import re

import keras
import numpy as np
import pytest
from keras.callbacks import LambdaCallback
from sklearn.metrics import roc_auc_score

from daybreak.errors import TransientError
from tests.spark_ml.models import arrays, estimator, small, squared_error, two_outputs

pytestmark = pytest.mark.slow
DATA = arrays()
HELD = DATA["held"]
INPUTS = {"x": DATA["x"], "vector": np.maximum(DATA["x"], 0), "code": DATA["code"]}
CASES = {
    "classifier": (lambda: small(activation="sigmoid"), ["x"], ["clicked"], {"loss": "binary_crossentropy"}),
    "regression": (small, ["x"], ["amount"], {"loss": "mse"}),
    "two outputs": (
        two_outputs,
        ["x", "vector", "code"],
        ["clicked", "amount"],
        {
            "loss": ["binary_crossentropy", squared_error],
            "loss_weights": [1, 0.5],
            "metrics": [[keras.metrics.AUC(name="auc")], ["mae"]],
        },
    ),
}


def given(model, names, rows):
    arrays = [
        INPUTS[name][rows].reshape(-1, *tensor.shape[1:]) for name, tensor in zip(names, model.inputs, strict=True)
    ]
    return arrays if len(arrays) > 1 else arrays[0]


def wanted(names, rows):
    return [DATA[name][rows, None] for name in names] if len(names) > 1 else DATA[names[0]][rows]


@pytest.mark.parametrize(
    ("case", "options"),
    [
        pytest.param("classifier", {"gradient_compression": "fp16"}, marks=pytest.mark.full),
        pytest.param("regression", {"inmemory_cache_all": True}, marks=pytest.mark.full),
        ("two outputs", {"data_module": "petastorm", "val_batch_size": 7}),
    ],
)
def test_it_learns_as_well_as_plain_fit_and_transform_equals_predict(frame, bucket, case, options):
    build, features, labels, compiled = CASES[case]
    columns = {"feature_cols": features, "label_cols": labels, "sample_weight_col": "weight", "validation": "held"}
    fitted = estimator(
        bucket.uri, model=build(), num_proc=2, epochs=8, batch_size=16, **columns | compiled | options
    ).fit(frame)
    plain, model, history = build(), fitted.getModel(), fitted.getHistory()
    plain.compile(keras.optimizers.Adam(0.01), **compiled)
    plain.fit(given(plain, features, ~HELD), wanted(labels, ~HELD), 16, 8, 0, sample_weight=DATA["weight"][~HELD])

    held = given(model, features, HELD), wanted(labels, HELD)
    ours, theirs = (each.evaluate(*held, 1000, 0, DATA["weight"][HELD], return_dict=True) for each in (model, plain))
    assert ours["loss"] < 1.15 * theirs["loss"]
    assert {name: history[f"val_{name}"][-1] for name in ours} == pytest.approx(ours, rel=1e-5)
    assert len(history["loss"]) == 8
    assert float(model.optimizer.learning_rate) == pytest.approx(0.01)
    scored = fitted.transform(frame).orderBy("id", ascending=False).toPandas()
    predicted = keras.tree.flatten(model.predict(given(model, features, slice(None)), verbose=0))
    for label, expected in zip(labels, predicted, strict=True):
        np.testing.assert_allclose(scored[f"{label}__output"], expected[:, 0], atol=1e-5)
    if "clicked" in labels:
        rivals = scored["clicked__output"][HELD], keras.tree.flatten(plain.predict(held[0], verbose=0))[0]
        our_auc, their_auc = (roc_auc_score(DATA["clicked"][HELD], scores) for scores in rivals)
        assert our_auc > their_auc - 0.01 > 0.8


def test_a_killed_fit_resumes_and_each_step_is_that_of_all_rows_at_twice_the_rate(frame, tmp_path, plant, capfd):
    """With one batch of all rows, whatever their order, and unevenly split."""
    options = {"optimizer": keras.optimizers.SGD(0.01, momentum=0.5), "batch_size": 602, "epochs": 4, "run_id": "a"}
    stage, plain = estimator(tmp_path / "store", num_proc=2, backend_env={"PLANTED": 9}, **options), small()
    plant("os.kill(os.getpid(), int(os.environ['PLANTED']))", ("step", 3))
    with pytest.raises(TransientError, match="Rank 1 died"):
        stage.fit(frame)
    plant("pass")
    fitted = stage.setCallbacks([LambdaCallback(on_epoch_begin=lambda epoch, _: print("began", epoch))]).fit(frame)

    plain.compile(keras.optimizers.SGD(0.02, momentum=0.5), "mse")
    history = plain.fit(DATA["x"], DATA["amount"], 1203, 4, 0).history
    assert fitted.getHistory()["loss"] == pytest.approx(history["loss"], rel=1e-4)
    assert re.findall(r"began (\d)", capfd.readouterr().err) in (["2", "3"], ["3"])  # rank 0 may save once more
    for ours, theirs in zip(fitted.getModel().get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.full
def test_a_rank_with_no_rows_takes_part_and_callbacks_act_on_all(frame, tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.BatchNormalization(), keras.layers.Dense(1)])
    rate, log = keras.optimizers.schedules.ExponentialDecay(0.01, 10, 0.5), tmp_path / "log.csv"
    callbacks = [
        keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=2),
        keras.callbacks.CSVLogger(log, append=True),
    ]
    options = {"optimizer": keras.optimizers.SGD(rate), "batch_size": 1, "epochs": 9, "callbacks": callbacks}

    fitted = estimator(tmp_path, model=model, num_proc=2, **options).fit(frame.limit(3))

    assert len(fitted.getHistory()["loss"]) == len(log.read_text().splitlines()) - 1 == 3
    assert float(fitted.getModel().optimizer.learning_rate) == pytest.approx(float(rate(6)))
