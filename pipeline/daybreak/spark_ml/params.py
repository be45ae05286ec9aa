"""The stages' parameters under Horovod's names, and the plain ones among them once they are checked."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import unquote

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from pyspark.ml.param import Param, Params

from daybreak.config.section import OneOrMore, Text, suggestion
from daybreak.config.training import Host
from daybreak.errors import PermanentError
from daybreak.record import Record


class ParameterError(PermanentError, ValueError):
    """A wrong parameter or column. It is a ValueError too, which is what callers of Horovod's estimator catch."""


class Spec(NamedTuple):
    doc: str
    default: Any = None
    accessors: tuple[str, ...] = ()
    """What follows `get` and `set`, where that is not simply the name in camel case."""
    ignored_unless: tuple[Any, ...] | None = None
    """For one that has no effect here: the values, besides None, that need no warning. Its `doc` then says why."""


@dataclass(frozen=True)
class Unloaded:
    """Stands in a loaded stage for a value that needs a function or class which this program lacks."""

    path: str


class Declared(Params):
    """The base of a stage with Horovod's parameters. A subclass lists its parameters in `SPECS`."""

    SPECS: ClassVar[Mapping[str, Spec]] = {}

    def __init_subclass__(cls) -> None:
        for name, spec in cls.SPECS.items():
            setattr(cls, name, Param(Params._dummy(), name, spec.doc))
            if name.startswith("_"):
                continue
            for accessor in ("".join(word[0].upper() + word[1:] for word in name.split("_")), *spec.accessors):
                setattr(cls, f"get{accessor}", getattr(cls, f"get{accessor}", _getter(name)))
                setattr(cls, f"set{accessor}", _setter(name))

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(**{name: spec.default for name, spec in self.SPECS.items()})
        self.setParams(**values)

    def setParams(self, **values: Any) -> Self:  # noqa: N802 - Spark's name
        self._check(values)
        self._set(**values)
        return self

    def _values(self) -> dict[str, Any]:
        """Read and check the parameters.

        Spark's parameter maps go round the setters, so the check is made again. None stands for the default.
        """
        values = {name: self.getOrDefault(name) for name in self.SPECS}
        self._check(values)
        for name, value in values.items():
            if isinstance(value, Unloaded) and self.SPECS[name].ignored_unless is None:
                raise ParameterError(f"{name} was not loaded with the stage, as it needs {value.path}. Set it again.")
        return {name: self.SPECS[name].default if value is None else plain(value) for name, value in values.items()}

    def _check(self, values: Mapping[str, Any]) -> None:
        """Refuse a parameter that does not exist, and warn of one that has no effect."""
        for name, value in values.items():
            if name not in self.SPECS:
                raise ParameterError(f"{type(self).__name__} has no parameter {name!r}.{suggestion(name, self.SPECS)}")
            spec = self.SPECS[name]
            if spec.ignored_unless is not None and value is not None and plain(value) not in spec.ignored_unless:
                warnings.warn(f"{name}={value!r:.60} has no effect. {spec.doc}", stacklevel=1)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _getter(name: str) -> Callable[[Declared], Any]:
    return lambda stage: stage.getOrDefault(name)


def _setter(name: str) -> Callable[[Declared, Any], Declared]:
    return lambda stage, value: stage.setParams(**{name: value})


_ONE_READER = "Each rank reads ahead in one thread."
_NVTABULAR = "It belongs to NVTabular's reader."
_NOT_FOR_KERAS = "Horovod's KerasEstimator does not use it either."

ESTIMATOR_SPECS = {
    "num_proc": Spec("Horovod ranks. By default one for each of this host's GPUs, or one; or the slots of hosts."),
    "hosts": Spec("name:slots, reached over ssh. By default the ranks run on the driver's host."),
    "model": Spec("The Keras model. It is left as it is."),
    "store": Spec("For the rows and the checkpoints: a folder, an s3:// address, or Horovod's Store at either."),
    "optimizer": Spec("By default that of the compiled model. Its rate is multiplied by num_proc while it trains."),
    "loss": Spec("One, or one for each output. By default that of the compiled model."),
    "loss_weights": Spec("One for each output."),
    "metrics": Spec("A list, for all outputs; or a list of lists, one for each.", []),
    "custom_objects": Spec("Classes and functions, by name, that loading the model needs.", {}),
    "feature_cols": Spec("One for each input of the model."),
    "label_cols": Spec("One for each output of the model."),
    "label_shapes": Spec("Each label's, with -1 first for the batch. By default those of the outputs."),
    "sample_weight_col": Spec("Each row's weight in the loss."),
    "validation": Spec("A share of the rows, or a column that is true or above 0 for them."),
    "batch_size": Spec("Rows for each rank.", 32),
    "val_batch_size": Spec("By default batch_size."),
    "epochs": Spec("How many.", 1),
    "train_steps_per_epoch": Spec("By default one pass over the rows."),
    "validation_steps_per_epoch": Spec("By default all the validation rows."),
    "shuffle": Spec("Whether to shuffle the rows.", True),
    "shuffle_buffer_size": Spec("All rows are shuffled, or with 0 none.", None, ("ShufflingBufferSize",), (0,)),
    "random_seed": Spec("Decides the split, the order and dropout. By default it follows from run_id."),
    "callbacks": Spec("Keras callbacks.", []),
    "checkpoint_callback": Spec("A BestModelCheckpoint or a ModelCheckpoint. What it saves last is the result."),
    "gradient_compression": Spec("fp16 or none; or Horovod's Compression of that name."),
    "transformation_fn": Spec("Takes a row to learn or validate on, as a dictionary, and returns it changed."),
    "data_module": Spec("The reader: arrow, or petastorm."),
    "inmemory_cache_all": Spec("Whether ranks keep their rows in memory.", False, ("InMemoryCacheAll",)),
    "partitions_per_process": Spec("Spark's tasks that write shuffled rows, for each rank.", 10),
    "backend_env": Spec("Environment variables for the ranks."),
    "use_gpu": Spec("Whether ranks take GPUs, where there are any.", True),
    "run_id": Spec("Names the run in the store. The same one goes on from its checkpoint."),
    "verbose": Spec("0 is silent; 2 prints each epoch; 1 shows progress too.", 1),
    "start_timeout_seconds": Spec("For the ranks to start and take a first step.", 600),
    "timeout_seconds": Spec("For each step, and for the callbacks at an epoch's end.", 600),
    "backend": Spec("Horovod's SparkBackend, in place of num_proc. Its num_proc and env are used."),
    "train_reader_num_workers": Spec(_ONE_READER, None, ("TrainReaderNumWorker",), (1,)),
    "val_reader_num_workers": Spec(_ONE_READER, None, ("ValReaderNumWorker",), (1,)),
    "reader_pool_type": Spec(_ONE_READER, "thread", ignored_unless=("thread",)),
    "mp_start_method": Spec(_ONE_READER, ignored_unless=()),
    "continuous_cols": Spec(_NVTABULAR, ignored_unless=()),
    "categorical_cols": Spec(_NVTABULAR, ignored_unless=()),
    "transformation_edit_fields": Spec(_NOT_FOR_KERAS, ignored_unless=()),
    "transformation_removed_fields": Spec(_NOT_FOR_KERAS, ignored_unless=()),
    "compress_sparse_cols": Spec("Sparse vectors are always stored as they are.", False, ignored_unless=(False,)),
    "backward_passes_per_step": Spec(
        f"{_NOT_FOR_KERAS} Set the optimizer's gradient_accumulation_steps.", 1, ignored_unless=(1,)
    ),
}
_HOROVOD_CLASSES = {
    "FP16Compressor": "fp16",
    "NoneCompressor": "none",
    "NVTabularDataModule": "nvtabular",
    "PetastormDataModule": "petastorm",
}


def plain(value: Any) -> Any:
    """Turn a path, a NumPy value, or one of Horovod's classes or objects into the plain value that it stands for."""
    if isinstance(value, type):
        return _HOROVOD_CLASSES.get(value.__name__, value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value).__name__ == "SparkBackend":
        return value.num_processes()
    if is_horovod_store(value):
        return _address(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def is_horovod_store(value: Any) -> bool:
    return hasattr(type(value), "get_runs_path")


def _address(store: Any) -> str:
    if store.storage_options:  # without them, the rows could go to another endpoint or account than was meant
        raise ParameterError("The store has storage_options. Give the keys and the endpoint in AWS's variables.")
    address: str = store.get_runs_path().removesuffix("/runs")
    return unquote(address) if address.startswith("file://") else address


ColumnNames = Annotated[tuple[Text, ...], OneOrMore, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, lt=1, strict=True)]


class EstimatorSettings(Record):
    store: Text
    feature_cols: ColumnNames
    label_cols: ColumnNames
    label_shapes: tuple[tuple[int | None, ...], ...] | None = None
    sample_weight_col: Text | None = None
    validation: Share | Text = 0.0
    num_proc: PositiveInt | None = None
    hosts: Annotated[tuple[Host, ...], OneOrMore] = ()
    batch_size: PositiveInt
    val_batch_size: PositiveInt | None = None
    epochs: PositiveInt
    train_steps_per_epoch: PositiveInt | None = None
    validation_steps_per_epoch: PositiveInt | None = None
    shuffle: bool
    random_seed: int | None = Field(default=None, ge=0, lt=2**31)
    gradient_compression: Literal["none", "fp16"] = "none"
    data_module: Literal["arrow", "petastorm", "nvtabular"] = "arrow"
    inmemory_cache_all: bool
    partitions_per_process: PositiveInt
    use_gpu: bool
    run_id: str | None = Field(default=None, pattern=r"^\w[\w .:=+-]*$")
    verbose: int = Field(ge=0, le=2)
    start_timeout_seconds: PositiveFloat
    timeout_seconds: PositiveFloat

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in values.items() if name in cls.model_fields and value is not None}
        if (ranks := values["backend"]) is not None:
            if not isinstance(ranks, int) or "num_proc" in given:
                raise ParameterError("backend must be a SparkBackend, without num_proc. Or give only num_proc.")
            given["num_proc"] = ranks
        try:
            return cls.model_validate(given | ({"shuffle": False} if values["shuffle_buffer_size"] == 0 else {}))
        except ValidationError as error:
            name, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            found = f"{name}={given[name]!r:.60} is wrong: {problem}" if name in given else f"{name} is required"
            raise ParameterError(f"{found}. {ESTIMATOR_SPECS[name].doc}") from None
