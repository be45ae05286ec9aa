"""The callbacks have the arguments and the effects of Horovod's."""

import inspect

import keras
import numpy as np
import pytest

from daybreak import spark_ml
from daybreak.spark_ml import BestModelCheckpoint, LearningRateScheduleCallback
from daybreak.spark_ml.callbacks import for_keras_3
from daybreak.spark_ml.saving import decode, encode
from tests.spark_ml.models import arrays, estimator, small, squared_error

pytestmark = pytest.mark.slow
DATA = arrays()


@pytest.fixture
def theirs():
    from daybreak.distributed.horovod_build import ensure_horovod

    ensure_horovod()
    from horovod.tensorflow.keras import callbacks

    return callbacks


def test_each_of_horovods_is_offered_with_its_arguments(theirs):
    names = [name for name, each in vars(theirs).items() if inspect.isclass(each)]

    assert len(names) == 5
    for name in names:
        ours, horovods = (inspect.signature(getattr(module, name)).parameters for module in (spark_ml, theirs))
        assert list(ours) == list(horovods)
        assert all(each.default in (each.empty, ours[each.name].default) for each in horovods.values())


def test_horovods_own_are_replaced_and_survive_saving_but_a_subclass_is_refused(theirs):
    class Mine(theirs.MetricAverageCallback):
        pass

    warmup, best = decode(encode([theirs.LearningRateWarmupCallback(0.1, 3), BestModelCheckpoint("loss", 0, True)]))

    assert (type(warmup), warmup.warmup_epochs) == (spark_ml.LearningRateWarmupCallback, 3)
    assert (best.monitor, best.save_best_only, best.save_weights_only) == ("loss", True, True)
    with pytest.raises(ValueError, match="callbacks has a Mine, which rests on Horovod's code for Keras 2"):
        for_keras_3(Mine())


def test_the_rate_warms_up_to_that_of_all_ranks_and_then_decays_and_the_best_epoch_is_the_result(
    frame, tmp_path, here, theirs
):
    """Two epochs of two steps warm up from 0.01 to 4 * 0.01. The last epoch ruins the model."""
    log = tmp_path / "rates"

    class Rates(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            with log.open("a") as file:
                print(float(self.model.optimizer.learning_rate), file=file)

    callbacks = [
        theirs.BroadcastGlobalVariablesCallback(0),
        theirs.MetricAverageCallback(),
        spark_ml.LearningRateWarmupCallback(initial_lr=7.0, warmup_epochs=2),
        theirs.LearningRateScheduleCallback(7.0, 0.5, start_epoch=2, end_epoch=4),
        LearningRateScheduleCallback(7.0, lambda epoch: 100 * epoch, start_epoch=4, staircase=False),
        Rates(),
    ]
    options = {"num_proc": 4, "epochs": 5, "train_steps_per_epoch": 2, "validation": "held", "val_batch_size": 100}
    best = BestModelCheckpoint(monitor="val_squared_error")
    stage = estimator(tmp_path, callbacks=callbacks, checkpoint_callback=best, metrics=[squared_error], **options)
    fitted = stage.fit(frame)

    history, held = fitted.getHistory(), DATA["held"]
    assert np.loadtxt(log) == pytest.approx([0.0175, 0.025, 0.0325, 0.04, 0.04, 0.04, 0.02, 0.02, 16, 18])
    assert history["lr"] == pytest.approx([0.025, 0.04, 0.04, 0.02, 18])
    error = np.mean((fitted.getModel()(DATA["x"][held]).numpy()[:, 0] - DATA["amount"][held]) ** 2)
    assert error == pytest.approx(min(history["val_loss"]), rel=1e-4)
    assert error < history["val_loss"][-1] / 2


@pytest.mark.parametrize(("is_corrected", "second_step"), [(True, 0.2 * 1.5), (False, 0.2 + 0.1 * 0.5)])
def test_momentum_follows_a_change_of_rate(is_corrected, second_step):
    """The gradient is always 1, and the rate goes from 0.1 to 0.2."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "mae", run_eagerly=True)
    doubling = LearningRateScheduleCallback(0.1, 2, momentum_correction=is_corrected)

    model.fit(np.ones((1, 1)), np.full((1, 1), 9.0), epochs=2, verbose=0, callbacks=[doubling])

    assert model.get_weights()[0].item() == pytest.approx(0.1 + second_step)


def test_the_best_model_can_be_chosen_between_batches_and_is_never_nan(tmp_path):
    (model := small()).compile("sgd", "mse")
    best = BestModelCheckpoint("loss", save_weights_only=True, save_freq=1)
    best.filepath = str(tmp_path / "best.weights.h5")
    best.set_model(model)
    best.on_epoch_begin(0)

    for batch, loss in enumerate([np.nan, 2.0, 1.0, 3.0]):
        best.on_train_batch_end(batch, {"loss": loss})

    assert best.best == 1


def test_callbacks_that_watch_what_is_not_logged_are_named(frame, tmp_path, here):
    callbacks = [
        keras.callbacks.EarlyStopping("lr", mode="min"),
        keras.callbacks.ModelCheckpoint(tmp_path / "each.keras"),
        LearningRateScheduleCallback(0.1, 1),
    ]

    with pytest.warns(UserWarning, match="could not compare") as caught:
        estimator(tmp_path, callbacks=callbacks, checkpoint_callback=BestModelCheckpoint()).fit(frame.limit(8))

    (message,) = (text for each in caught if "could not compare" in (text := str(each.message)))
    assert "BestModelCheckpoint could not compare by 'val_loss', as its logs have only ['loss', 'lr']" in message


def test_no_argument_of_a_saved_callback_is_lost_in_silence():
    class Patient(keras.callbacks.EarlyStopping):
        def __init__(self, **options):
            super().__init__(**options)

    given = [keras.callbacks.LambdaCallback(on_epoch_end=print, on_batch_end=max), keras.callbacks.TensorBoard("a")]

    hooks, board = decode(encode(given))

    assert (hooks.on_epoch_end, hooks.on_batch_end, board.log_dir) == (print, max, "a")
    with pytest.warns(UserWarning, match=r"What Patient takes as \*\*options is not saved"):
        encode(Patient(patience=4))
