"""The estimator: a DataFrame goes to a store, and Horovod ranks train a Keras model on it."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import keras
import tensorflow as tf
from pyspark.ml import Estimator
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from daybreak.config.training import TrainConfig
from daybreak.distributed.launcher import launch_ranks, rank_count
from daybreak.imports import share_gpu_memory
from daybreak.record import fingerprint
from daybreak.spark_ml import checkpoints
from daybreak.spark_ml.callbacks import for_keras_3
from daybreak.spark_ml.columns import Sample
from daybreak.spark_ml.compiling import compile_model, copy_with_arguments
from daybreak.spark_ml.dataset import write_dataset
from daybreak.spark_ml.gpus import gpus_shown, without_hiding
from daybreak.spark_ml.job import KerasJob
from daybreak.spark_ml.model import KerasModel
from daybreak.spark_ml.packing import pack
from daybreak.spark_ml.params import ESTIMATOR_SPECS, EstimatorSettings, ParameterError, is_horovod_store
from daybreak.spark_ml.saving import Saveable
from daybreak.spark_ml.shapes import Columns, fit_columns
from daybreak.spark_ml.steps import evaluate
from daybreak.storage.artifacts import unique_name
from daybreak.storage.manifests import read_manifest
from daybreak.storage.uris import locate
from daybreak.training.job import LATEST_FILE, LatestCheckpoint

_IS_HELD = "daybreak_is_held"

share_gpu_memory()  # the script builds its model on this host's GPUs, which the ranks will need


class KerasEstimator(Saveable, Estimator[KerasModel]):
    """Fits a Keras model to a DataFrame. `explainParams()` describes the parameters."""

    SPECS = ESTIMATOR_SPECS

    def fit_on_parquet(self, params: dict[Any, Any] | None = None, dataset_idx: int | None = None) -> KerasModel:
        """Fit to the Parquet at the train_path of Horovod's Store. With any `validation`, validate on its val_path."""
        stage, read = self.copy(params), SparkSession.active().read.parquet
        if not is_horovod_store(store := stage.getStore()):
            raise ParameterError("fit_on_parquet needs Horovod's Store as store. Or call fit(spark.read.parquet(...)).")
        rows = read(store.get_train_data_path(dataset_idx))
        if stage.getValidation():
            held = read(store.get_val_data_path(dataset_idx)).withColumn(_IS_HELD, sql.lit(True))
            rows = rows.withColumn(_IS_HELD, sql.lit(False)).unionByName(held, allowMissingColumns=True)
            stage.setValidation(_IS_HELD)
        return stage._fit(rows)

    def _fit(self, dataset: DataFrame) -> KerasModel:
        values = self._values()
        settings = EstimatorSettings.of(values)
        _require_callables(values)
        model, arguments = copy_with_arguments(values, len(settings.label_cols))
        if settings.data_module == "nvtabular":
            warnings.warn("data_module=NVTabularDataModule has no effect. The rows are read with Arrow.", stacklevel=1)
            settings = _by_input_name(settings, model)
        columns, sample = fit_columns(dataset, model, settings, arguments["loss"], values["transformation_fn"])
        compile_model(model, arguments, values, settings.label_cols if columns.has_named_outputs else ())
        _build(model, columns, sample)
        with gpus_shown():
            job = _job(dataset, model, columns, settings, values)
        config = TrainConfig(
            workers=job.ranks,
            lanes=job.ranks,
            hosts=settings.hosts,
            device="auto" if settings.use_gpu else "cpu",
            start_timeout_seconds=settings.start_timeout_seconds,
            timeout_seconds=settings.timeout_seconds,
        )
        given = without_hiding(getattr(self.getBackend(), "_env", None) or {}) | dict(values["backend_env"] or {})
        variables = {name: str(value) for name, value in given.items()}
        shown_steps = job.steps * (settings.verbose == 1)
        with gpus_shown():
            launch_ranks("daybreak.spark_ml.learner:fit", job.to_document(), config, shown_steps, variables)
        history = checkpoints.load(model, job.run / job.result).history
        _finish(job)
        _warn_of_unlogged_monitors([*job.callbacks, job.checkpoint_callback], list(history))
        return KerasModel(
            model=model,
            history=history,
            feature_columns=list(settings.feature_cols),
            label_columns=list(settings.label_cols),
            output_kinds=list(job.columns.output_kinds),
            custom_objects=values["custom_objects"],
            run_id=job.run.name,
        )


def _job(
    frame: DataFrame, model: keras.Model, columns: Columns, settings: EstimatorSettings, values: Mapping[str, Any]
) -> KerasJob:
    run = locate(settings.store) / f"runs/{settings.run_id or f'keras_{unique_name()}'}"
    if latest := read_manifest(run / LATEST_FILE, LatestCheckpoint):
        checkpoints.read_index(model, run / latest.checkpoint)
    slots = sum(int(host.partition(":")[2]) for host in settings.hosts)
    ranks = settings.num_proc or slots or rank_count(TrainConfig(device="auto" if settings.use_gpu else "cpu"))
    seed = int(fingerprint(run.name), 16) % 2**31 if settings.random_seed is None else settings.random_seed
    attempt, tasks = unique_name(), ranks * settings.partitions_per_process
    return KerasJob(
        settings=settings,
        ranks=ranks,
        seed=seed,
        run=run,
        attempt=attempt,
        columns=columns,
        model=pack(model, values["custom_objects"]),
        dataset=write_dataset(frame, columns, settings, tasks, seed, run / f"data/{attempt}"),
        floatx=keras.config.floatx(),
        callbacks=[for_keras_3(callback) for callback in values["callbacks"]],
        checkpoint_callback=values["checkpoint_callback"],
        transformation=values["transformation_fn"],
        resume_from=latest.checkpoint if latest else None,
    )


def _by_input_name(settings: EstimatorSettings, model: keras.Model) -> EstimatorSettings:
    """Put the features in the order of the inputs that are named after them, as NVTabular feeds a model by name."""
    names = tuple(tensor.name for tensor in getattr(model, "inputs", None) or ())
    return settings.model_copy(update={"feature_cols": names}) if set(names) == set(settings.feature_cols) else settings


def _build(model: keras.Model, columns: Columns, sample: Sample) -> None:
    """Make the variables of the metrics and the optimizer, and show that the loss suits the labels."""
    arrays = [tf.constant(column.stacked(sample[column.name])) for column in columns.all]
    try:
        evaluate(model, columns, arrays, training=False)
    except (TypeError, ValueError, KeyError, tf.errors.InvalidArgumentError) as error:
        labels = ", ".join(repr(column.name) for column in columns.labels)
        raise ParameterError(f"The loss, loss_weights or metrics do not suit the columns {labels}: {error}") from error
    model.reset_metrics()
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_weights)


def _require_callables(values: Mapping[str, Any]) -> None:
    callbacks, keeper, function = values["callbacks"], values["checkpoint_callback"], values["transformation_fn"]
    if not isinstance(callbacks, list | tuple) or not all(
        isinstance(each, keras.callbacks.Callback) for each in callbacks
    ):
        raise ParameterError("callbacks must be a list of keras.callbacks.Callback.")
    if any(isinstance(each, keras.callbacks.BackupAndRestore) for each in callbacks):
        raise ParameterError("callbacks has a BackupAndRestore, which is not supported. Give a run_id, which resumes.")
    if any(isinstance(each, keras.callbacks.TensorBoard) for each in callbacks) and not find_spec("tensorboard"):
        raise ParameterError("callbacks has a TensorBoard, which needs `pip install tensorboard`.")
    if keeper is not None and not isinstance(keeper, keras.callbacks.ModelCheckpoint):
        raise ParameterError("checkpoint_callback must be a BestModelCheckpoint or a keras.callbacks.ModelCheckpoint.")
    if function is not None and not callable(function):
        raise ParameterError("transformation_fn must be a function.")


def _warn_of_unlogged_monitors(callbacks: Sequence[keras.callbacks.Callback | None], logged: list[str]) -> None:
    """Name each callback that watched in vain. Keras warns only on the ranks, where nobody sees it.

    This cannot be known before the fit, as callbacks may add to the logs.
    """
    for callback in callbacks:
        monitor = getattr(callback, "save_best_only", True) and getattr(callback, "monitor", None)
        names = logged if getattr(callback, "save_freq", "epoch") == "epoch" else ["loss"]
        if isinstance(monitor, str) and monitor not in names:
            warnings.warn(
                f"{type(callback).__name__} could not compare by {monitor!r}, as its logs have only {names}. "
                "Correct its monitor, or give validation.",
                stacklevel=1,
            )


def _finish(job: KerasJob) -> None:
    """Clear the run's folder of all but its result and the rows of its last fit."""
    (job.run / LATEST_FILE).write(LatestCheckpoint(checkpoint=job.result).to_bytes())
    kept = (f"{job.result}/", f"data/{job.attempt}/", LATEST_FILE)
    for entry in [*(job.run / "checkpoints").walk(), *(job.run / "data").walk()]:
        if not entry.location.relative_to(job.run).startswith(kept):
            entry.location.delete()
