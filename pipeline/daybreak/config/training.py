"""The model, and how it is trained."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from daybreak.config.section import Section

OptimizerName = Literal["adagrad", "adam", "sgd"]


class ModelConfig(Section):
    kind: Literal["dlrm"] = Field(default="dlrm", description="The kind of model.")
    embedding_dim: int = Field(default=16, ge=1, description="The width of every embedding.")
    bottom_mlp: tuple[PositiveInt, ...] | None = Field(
        default=None, min_length=1, description="Layer widths, ending in embedding_dim. By default 64, then that."
    )
    top_mlp: tuple[PositiveInt, ...] = Field(default=(256, 128, 1), min_length=1, description="Widths, ending in 1.")

    @property
    def bottom_widths(self) -> tuple[int, ...]:
        return self.bottom_mlp or (64, self.embedding_dim)

    def differences(self, other: "ModelConfig") -> list[str]:
        """The keys in which the two describe different models."""
        ours, theirs = (dict(model) | {"bottom_mlp": model.bottom_widths} for model in (self, other))
        return [key for key in ours if ours[key] != theirs[key]]

    @model_validator(mode="after")
    def _widths_fit(self) -> Self:
        if self.bottom_widths[-1] != self.embedding_dim:
            raise ValueError(
                f"bottom_mlp ends in {self.bottom_widths[-1]}; end it in embedding_dim, {self.embedding_dim}."
            )
        if self.top_mlp[-1] != 1:
            raise ValueError(f"top_mlp ends in {self.top_mlp[-1]}; end it in 1, the score.")
        return self


class TrainConfig(Section):
    workers: int = Field(default=2, ge=1, description="Horovod ranks. The model does not depend on their number.")
    batch_size: PositiveInt | None = Field(
        default=None, description="Rows per step, over all ranks. By default 64 to 4,096, by the number of rows."
    )
    epochs: int = Field(default=1, ge=1, description="Passes over the training rows.")
    seed: int = Field(default=0, ge=0, lt=2**31, description="Decides initial weights and the order of rows.")
    optimizer: OptimizerName = Field(default="adam", description="Embedding rows move only when a batch has them.")
    learning_rate: float | None = Field(default=None, gt=0, description="By default, one that suits the optimizer.")
    window_days: int = Field(default=14, ge=1, description="Learn from this many days before the holdout's first.")
    warm_start: bool = Field(default=True, description="Continue from the champion, on rows that it has not learnt.")
    negative_rate: float = Field(
        default=1.0, gt=0, le=1, description="The share of negative rows trained on. Scores stay calibrated."
    )
    format: Literal["parquet", "tfrecord"] = Field(default="parquet", description="The format of encoded examples.")
    reader: Literal["arrow", "petastorm"] = Field(default="arrow", description="What reads Parquet examples.")
    lanes: int = Field(default=24, ge=1, description="Parts of each batch; ranks own whole lanes. At least workers.")
    prefetch_mb: int = Field(default=128, ge=1, description="The most that a rank reads ahead.")
    cache: str | None = Field(default=None, description="A local folder that keeps examples between epochs.")
    timeout_seconds: float = Field(default=600, gt=0, description="A job with no progress for this long is ended.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.workers > self.lanes:
            raise ValueError(f"{self.workers} workers need as many lanes; set lanes to a multiple of {self.workers}.")
        if self.format == "tfrecord" and self.reader == "petastorm":
            raise ValueError("Petastorm reads only Parquet; remove reader, or set format: parquet.")
        return self

    def learning_settings(self) -> dict[str, object]:
        """The settings that decide what is learnt or stored; the others decide only how fast."""
        speed_only = {"workers", "reader", "prefetch_mb", "cache", "timeout_seconds"}
        return self.model_dump(mode="json", exclude=speed_only, exclude_defaults=True)
