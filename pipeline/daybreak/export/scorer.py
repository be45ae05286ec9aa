"""Score clean rows with an exported SavedModel, exactly as a consumer would."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.export.lookup import TableLookup
from daybreak.export.signature import COORDINATES, SIGNATURE_FILE, WITH_HISTORY, Signature, request_for
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.vocabulary import read_admitted
from daybreak.imports import import_tensorflow
from daybreak.record import fingerprint
from daybreak.rows.clean import column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.ids import former_spellings, respelled
from daybreak.rows.lists import is_list, list_lengths
from daybreak.rows.metadata import with_column
from daybreak.storage.artifacts import checksums
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import SCORE

BATCH_ROWS = 8192
BATCH_ITEMS = 2_000_000
"""Lists are padded to the longest, so a batch with a long one is made smaller. A vector counts as its width."""
SMALL_MODEL_BYTES, SMALL_MODELS_KEPT = 32 << 20, 5
"""A day scores with its candidate and the last four champions, and the next day with most of them again."""


class Scorer(Protocol):
    """A loaded model. A column that the rows lack reads as missing."""

    columns: dict[str, ColumnType]
    """Its inputs."""

    def score(self, rows: pa.Table) -> NDArray[np.float32]:
        """Predict the main task for clean rows."""

    def predict(self, rows: pa.Table) -> dict[str, NDArray[np.float32]]:
        """Give `score`, and then, for a model with `tasks`, each task's prediction under its name."""

    def coordinates(self, rows: pa.Table) -> dict[str, NDArray[np.float32]]:
        """Compute each named term of the logit, where the model has such."""


class SavedModelScorer:
    """Scores with the SavedModel in a version's folder, or in a candidate's, and with any tables beside it."""

    def __init__(self, folder: Location) -> None:
        self._tf = import_tensorflow()
        schema = require_manifest(folder / "features" / SCHEMA_FILE, Schema)
        self.columns = schema.columns
        signature = require_manifest(folder / "saved_model" / SIGNATURE_FILE, Signature)
        if signature.with_history:  # what the model carries is right only for days after its own
            signature = signature.model_copy(update={"signature": WITH_HISTORY, "inputs": signature.with_history})
        self._signature = signature
        self._lookup = TableLookup(folder, schema, signature) if signature.tables == "beside" else None
        self._most_items = BATCH_ITEMS // max((each.shape[-1] or 1 for each in signature.vectors), default=1)
        self._former = {  # a SavedModel of format 1 knows its ids only as it read them
            each.name: former_spellings(read_admitted(folder / "features" / each.vocabulary)["value"])
            for each in schema.inputs
            if each.vocabulary and not self._lookup and not signature.takes_plain_ids
        }
        with (folder / "saved_model").as_local_folder() as path:
            self._model = _load(path)

    def score(self, rows: pa.Table) -> NDArray[np.float32]:
        return self.predict(rows)[next(iter(self._signature.tasks), SCORE)]

    def predict(self, rows: pa.Table) -> dict[str, NDArray[np.float32]]:
        batches = list(self._outputs(self._signature.signature, rows))
        return {
            name: np.concatenate([np.zeros(0, np.float32), *(batch[name] for batch in batches)])
            for name in (SCORE, *self._signature.tasks)
        }

    def coordinates(self, rows: pa.Table) -> dict[str, NDArray[np.float32]]:
        names = self._signature.coordinates
        batches = (batch["logits"] for batch in self._outputs(COORDINATES, rows))
        logits = np.concatenate([np.zeros((0, len(names)), np.float32), *batches])
        return dict(zip(names, np.ascontiguousarray(logits.T), strict=True))

    def _outputs(self, signature: str, rows: pa.Table) -> Iterator[dict[str, NDArray[np.float32]]]:
        clean = pa.table({name: column_as(rows, name, kind) for name, kind in self.columns.items()})
        for name, former in self._former.items():
            clean = with_column(clean, name, respelled(clean[name], former)) if len(former) else clean
        dtypes = {each.input: each.dtype for each in self._signature.inputs}
        dtypes |= {each.input: each.dtype for each in self._signature.vectors}
        for start in range(0, len(clean), BATCH_ROWS):
            for batch in _small_enough(clean[start : start + BATCH_ROWS], self._most_items):
                request = self._lookup.request(batch) if self._lookup else request_for(self._signature.inputs, batch)
                sent = {name: self._tf.constant(request[name], dtype) for name, dtype in dtypes.items()}
                # A plain call binds its arguments in Python, which takes as long as scoring a few hundred rows.
                outputs = self._model.signatures[signature]._call_with_flat_signature((), sent)
                yield {name: np.asarray(values) for name, values in outputs.items()}


@dataclass(frozen=True)
class _Content:
    """A SavedModel, which is the same one wherever its files are."""

    digest: str
    path: Path = field(compare=False)


def _load(path: Path) -> Any:
    """Load a SavedModel. The latest small ones are kept, as loading one takes longer than scoring a small day."""
    if sum(entry.size for entry in locate(path).walk()) > SMALL_MODEL_BYTES:
        return import_tensorflow().saved_model.load(str(path))
    return _load_once(_Content(fingerprint(checksums(locate(path))), path))


@lru_cache(maxsize=SMALL_MODELS_KEPT)
def _load_once(model: _Content) -> Any:
    return import_tensorflow().saved_model.load(str(model.path))


def _small_enough(clean: pa.Table, most_items: int) -> list[pa.Table]:
    longest = max((list_lengths(column).max() for column in clean.columns if is_list(column.type)), default=1)
    if len(clean) == 1 or len(clean) * longest <= most_items:
        return [clean]
    half = len(clean) // 2
    return [*_small_enough(clean[:half], most_items), *_small_enough(clean[half:], most_items)]
