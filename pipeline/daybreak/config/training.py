"""How the model is trained."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from daybreak.config.section import OneOrMore, Section, Text, as_switch

OptimizerName = Literal["adam", "global_adam", "adagrad", "rowwise_adagrad", "momentum", "sgd"]
PlacementKind = Literal["replicated", "whole", "columns", "rows"]
Host = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*:[1-9][0-9]*$")]

_SPEED_ONLY = {
    *("workers", "reader", "prefetch_mb", "cache", "xla", "device", "checkpoint_every_steps", "memory_mb"),
    *("placement", "host_tables", "table_memory_mb"),
    *("hosts", "hostfile", "ssh_port", "ssh_identity_file", "network_interface"),
    *("start_timeout_seconds", "timeout_seconds", "save_timeout_seconds"),
}


class EarlyStopping(Section):
    fraction: float = Field(default=0.05, gt=0, lt=1, description="The share of training rows set aside to watch.")
    patience: int = Field(default=1, ge=1, description="Stop after so many epochs without a lower loss on them.")


def _switch(value: Any) -> Any:
    value = as_switch(value)
    return ({} if value else None) if isinstance(value, bool) else value


def _off_is_none(value: Any) -> Any:
    value = as_switch(value)
    return ("auto" if value else None) if isinstance(value, bool) else value


def _workers(value: Any) -> Any:
    """Take auto or a count. A union would complain of a wrong value once for each."""
    with suppress(ValidationError):
        return value if value == "auto" else TypeAdapter(PositiveInt).validate_python(value)
    raise ValueError(f"give auto, or a whole number from 1 up; got {value!r}.")


def _precision(value: Any) -> Any:
    """Take float16 as true, so that both spellings name the same run."""
    with suppress(ValidationError):
        return value if value == "bfloat16" else value == "float16" or TypeAdapter(bool).validate_python(value)
    raise ValueError(f"give bfloat16, float16 or false; got {value!r}.")


class TrainConfig(Section):
    workers: Annotated[int | Literal["auto"], BeforeValidator(_workers)] = Field(
        default="auto",
        description="Horovod ranks: a number, or auto for one on each GPU or host without any. The model is the same.",
    )
    batch_size: PositiveInt | None = Field(
        default=None, description="Rows per step, over all ranks. By default 64 to 4,096, by the number of rows."
    )
    epochs: PositiveInt | None = Field(
        default=None, description="Passes over the rows. By default a first run chooses, and later ones make one."
    )
    penalty: Annotated[PositiveFloat | Literal["auto"] | None, BeforeValidator(_off_is_none)] = Field(
        default="auto", description="How hard embeddings are held to zero: auto, a number, or off."
    )
    early_stopping: Annotated[EarlyStopping | None, BeforeValidator(_switch)] = Field(
        default=None, description="true, or its settings: keep the epoch that does best on rows set aside."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="Decides initial weights and the order of rows.")
    window_days: int = Field(default=14, ge=1, description="Learn from this many days before the holdout's first.")
    warm_start: bool = Field(default=True, description="Continue from the champion, on rows that it has not learnt.")
    negative_rate: float = Field(
        default=1.0, gt=0, le=1, description="The share of negative rows trained on. Scores stay calibrated."
    )

    optimizer: OptimizerName = Field(default="adam", description="All but global_adam move only a batch's rows.")
    accumulator_decay: float = Field(default=1.0, gt=0, le=1, description="Adagrad keeps this share at each update.")
    learning_rate: float | None = Field(default=None, gt=0, description="By default, one that suits the optimizer.")
    warmup_steps: int = Field(default=0, ge=0, description="The rate rises linearly over these.")
    decay_start_step: int | None = Field(default=None, ge=0, description="By default, when the warm-up ends.")
    decay_steps: PositiveInt | None = Field(default=None, description="By default, the rest of the run.")
    decay_power: float = Field(default=1.0, gt=0, description="1 is linear, 2 quadratic.")
    final_rate_share: float = Field(default=0.1, ge=0, le=1, description="Where the decay ends; 1 is no decay.")
    clip_norm: float | None = Field(default=None, gt=0, description="The largest norm of all gradients together.")
    mixed_precision: Annotated[bool | Literal["bfloat16"], BeforeValidator(_precision)] = Field(
        default=False, description="Dense layers compute in bfloat16, or in float16, which true also means."
    )
    compression: Literal["none", "fp16"] = Field(default="none", description="Of dense gradients between ranks.")
    xla: bool = Field(default=False, description="Compile the dense layers with XLA.")

    format: Literal["parquet", "tfrecord"] = Field(default="parquet", description="The format of encoded examples.")
    reader: Literal["arrow", "petastorm"] = Field(default="arrow", description="What reads Parquet examples.")
    lanes: int = Field(default=24, ge=1, description="Parts of each batch; ranks own whole lanes. At least workers.")
    prefetch_mb: int = Field(default=128, ge=1, description="The most that a rank reads ahead.")
    cache: str | None = Field(default=None, description="A local folder that keeps examples between epochs.")
    memory_mb: int = Field(default=1024, ge=0, description="Of rows that a GDMix rank keeps; it streams the rest.")

    placement: dict[Text, PlacementKind] = Field(default={}, description="By table or pattern; overrides the planner.")
    host_tables: Annotated[tuple[Text, ...], OneOrMore] = Field(default=(), description="Kept out of GPU memory.")
    table_memory_mb: PositiveInt | None = Field(
        default=None, description="What a rank's device has for tables. The largest of the rest go to host memory."
    )
    device: Literal["auto", "gpu", "cpu"] = Field(
        default="auto", description="auto takes GPUs where there are any; gpu refuses to go without them, or NCCL."
    )
    hosts: Annotated[tuple[Host, ...], OneOrMore] = Field(default=(), description="name:slots, reached over ssh.")
    hostfile: Text | None = Field(default=None, description="Instead of hosts: a file of lines `name slots=N`.")
    ssh_port: PositiveInt | None = Field(default=None, description="By default, ssh's own.")
    ssh_identity_file: Text | None = Field(default=None, description="By default, ssh's own.")
    network_interface: Text | None = Field(default=None, description="For traffic between hosts. Found if not given.")

    checkpoint_every_steps: int = Field(default=10_000, ge=1, description="A killed job resumes from the last one.")
    start_timeout_seconds: float = Field(default=600, gt=0, description="For ranks to start and take a first step.")
    timeout_seconds: float = Field(default=600, gt=0, description="For each step.")
    save_timeout_seconds: float = Field(default=3600, gt=0, description="For each checkpoint, and for the export.")

    @property
    def most_epochs(self) -> int:
        return self.epochs or (10 if self.early_stopping else 1)

    @property
    def fixed_penalty(self) -> float | None:
        """The penalty, where it is a number. A job's config has one, or none, by the time that its ranks start."""
        return None if self.penalty == "auto" else self.penalty

    @property
    def dtype_policy(self) -> str:
        """Keras's name for the precision of the dense layers."""
        return {False: "float32", True: "mixed_float16", "bfloat16": "mixed_bfloat16"}[self.mixed_precision]

    @property
    def scales_loss(self) -> bool:
        """Small gradients would vanish in float16. bfloat16 has the range of float32."""
        return self.mixed_precision is True

    def learning_settings(self) -> dict[str, object]:
        """The settings that decide what is learnt or stored; the others decide only how fast."""
        return self.model_dump(mode="json", exclude=_SPEED_ONLY, exclude_defaults=True)

    def at_speed_of(self, other: "TrainConfig") -> "TrainConfig":
        """Learn as these settings say, on the other's ranks, hosts and devices."""
        return self.model_copy(update={key: getattr(other, key) for key in _SPEED_ONLY})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.workers != "auto" and self.workers > self.lanes:
            raise ValueError(f"{self.workers} workers need as many lanes; set lanes to a multiple of {self.workers}.")
        if self.format == "tfrecord" and self.reader == "petastorm":
            raise ValueError("Petastorm reads only Parquet; remove reader, or set format: parquet.")
        if self.hosts and self.hostfile:
            raise ValueError("give hosts or hostfile, not both.")
        if self.accumulator_decay < 1 and not self.optimizer.endswith("adagrad"):
            raise ValueError("accumulator_decay is Adagrad's. Remove it, or set optimizer: adagrad.")
        if self.cache and "://" in self.cache:
            raise ValueError("cache must be a folder on the local disk.")
        return self
