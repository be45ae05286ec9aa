"""Score clean rows with an exported SavedModel, exactly as a consumer would."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest.lists import is_list, list_lengths
from daybreak.ingest.rows import column_as
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.training.signature import SIGNATURE_FILE, Signature, request_for

BATCH_ROWS = 8192
BATCH_ITEMS = 2_000_000
"""Lists are padded to the longest, so a batch with a long one is made smaller."""


class Scorer:
    """`folder` is a version, or a candidate in the workdir."""

    def __init__(self, folder: Location) -> None:
        self._tf = import_tensorflow()
        self.columns = require_manifest(folder / "features" / SCHEMA_FILE, Schema).columns
        self._tensors = require_manifest(folder / "saved_model" / SIGNATURE_FILE, Signature).inputs
        with (folder / "saved_model").as_local_folder() as path:
            self._model = self._tf.saved_model.load(str(path))

    def score(self, rows: pa.Table) -> NDArray[np.float32]:
        """A column that the rows lack reads as missing."""
        clean = pa.table({name: column_as(rows, name, kind) for name, kind in self.columns.items()})
        batches = (clean[start : start + BATCH_ROWS] for start in range(0, len(clean), BATCH_ROWS))
        return np.concatenate([np.zeros(0, np.float32), *map(self._score_batch, batches)])

    def _score_batch(self, clean: pa.Table) -> NDArray[np.float32]:
        longest = max((list_lengths(column).max() for column in clean.columns if is_list(column.type)), default=1)
        if len(clean) > 1 and len(clean) * longest > BATCH_ITEMS:
            half = len(clean) // 2
            return np.concatenate([self._score_batch(clean[:half]), self._score_batch(clean[half:])])
        request = request_for(self._tensors, clean)
        tensors = {tensor.input: self._tf.constant(request[tensor.input], tensor.dtype) for tensor in self._tensors}
        return np.asarray(self._model.signatures["serving_default"](**tensors)["score"])


@lru_cache(maxsize=2)
def shared_scorer(folder: Location) -> Scorer:
    """A worker loads candidate and champion once each. Their folders never change."""
    return Scorer(folder)


def import_tensorflow() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _stderr_discarded():
        import tensorflow

    logging.getLogger("absl").setLevel(logging.ERROR)  # it warns of every input whose name has a hyphen
    module: ModuleType = tensorflow
    return module


@contextmanager
def _stderr_discarded() -> Iterator[None]:
    """TensorFlow's start-up notices come from C++, before any setting applies."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
