"""Save and load a stage: Spark's usual metadata, and the .keras file in pieces of Parquet.

Spark writes both, so they go wherever a Pipeline's other stages can.
"""

from typing import Any, Self

from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter

from daybreak.errors import PermanentError
from daybreak.spark_ml.packing import Packed, pack
from daybreak.spark_ml.params import Declared
from daybreak.spark_ml.values import decode, encode

FORMAT_VERSION = 1
PIECE_BYTES = 16 << 20


class Saveable(Declared, MLWritable, MLReadable[Any]):
    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)


class _Writer(MLWriter):
    def __init__(self, stage: Saveable) -> None:
        """What cannot be saved is refused here, before an earlier copy is overwritten."""
        super().__init__()
        values = {param.name: value for param, value in stage._paramMap.items()}
        model = values.pop("model", None)
        self._stage, self._values = stage, {name: encode(value, name) for name, value in values.items()}
        self._packed = None if model is None else pack(model, values.get("custom_objects") or {})
        if self._packed:
            self._values["model"] = encode(self._packed.objects, "model")

    def saveImpl(self, path: str) -> None:  # noqa: N802 - Spark's name
        spark, kind = self.sparkSession, type(self._stage)
        if self._packed:
            data = self._packed.data
            pieces = [(at, data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES)]
            spark.createDataFrame(pieces, "start long, piece binary").write.parquet(f"{path}/keras")
        module = __package__ if kind.__module__.startswith(f"{__package__}.") else kind.__module__
        extra = {"class": f"{module}.{kind.__name__}", "format_version": FORMAT_VERSION}
        DefaultParamsWriter.saveMetadata(self._stage, path, spark, extra, self._values)


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[Saveable]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Any:
        metadata = DefaultParamsReader.loadMetadata(path, self.sparkSession)
        if "format_version" not in metadata or not metadata["class"].endswith(f".{self._kind.__name__}"):
            raise PermanentError(f"{path} has a {metadata['class']}, and not Daybreak's {self._kind.__name__}.")
        if metadata["format_version"] > FORMAT_VERSION:
            raise PermanentError(
                f"{path} has format version {metadata['format_version']}, and this Daybreak reads up to "
                f"{FORMAT_VERSION}. Upgrade Daybreak."
            )
        values = {name: decode(value) for name, value in metadata["paramMap"].items()}
        if "model" in values:
            pieces = sorted(self.sparkSession.read.parquet(f"{path}/keras").collect())
            values["model"] = Packed(b"".join(piece for _, piece in pieces), values["model"]).unpack()
        return self._kind()._resetUid(metadata["uid"]).setParams(**values)
