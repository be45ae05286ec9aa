"""Load a version from the registry, and score a caller's rows with it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.errors import PermanentError
from daybreak.export.scorer import Scorer
from daybreak.models.kinds import kind_of
from daybreak.registry.store import Registry
from daybreak.registry.versions import Version
from daybreak.rows.column_types import ColumnType
from daybreak.rows.names import resolve
from daybreak.rows.values import EXPECTED, Spelling, convert_column
from daybreak.storage.uris import locate


class Model:
    """A version, in memory. It stays usable whatever then happens to the registry."""

    def __init__(self, version: str, scorer: Scorer) -> None:
        self.version, self._scorer = version, scorer

    @property
    def inputs(self) -> list[str]:
        return list(self._scorer.columns)

    def score(self, rows: Any) -> NDArray[np.float32]:
        """Predict a probability for each row, in order.

        `rows` is a list of dicts, a dict of columns, a pandas DataFrame or an Arrow table, with clean values: those
        after joins and `derive`. None or NaN is a missing value. Columns that are not inputs are ignored.
        """
        if not len(rows):
            return np.zeros(0, np.float32)
        columns = {name: _clean(name, _column(rows, name), kind) for name, kind in self._scorer.columns.items()}
        if len({len(values) for values in columns.values()}) > 1:
            raise PermanentError("The columns differ in length. Give each a value for every row.")
        return self._scorer.score(pa.table(columns))


def load_scorer(registry: Registry, version: Version) -> Scorer:
    """Load a version, after checking its files against their SHA-256."""
    return kind_of(version.model).load(registry.verified(version, "saved_model", "features"))


def load_champion(registry_uri: str | Path) -> Model:
    """Load the champion, after checking its files against their SHA-256."""
    registry = Registry(locate(registry_uri))
    version = registry.find(None)
    return Model(version.version, load_scorer(registry, version))


def champion_version(registry_uri: str | Path) -> str | None:
    """Name the champion. This is cheap enough to poll: load again when it differs from your model's `version`."""
    return Registry(locate(registry_uri)).pointer().champion


def _column(rows: Any, name: str) -> Any:
    is_records = isinstance(rows, Sequence)
    if is_records and not all(isinstance(row, Mapping) for row in rows):
        raise PermanentError("Give rows as a list of dicts, a dict of columns, a DataFrame or an Arrow table.")
    names = {key for row in rows for key in row} if is_records else getattr(rows, "column_names", rows)
    if (found := resolve(name, list(map(str, names)))) is None:
        raise PermanentError(f"The rows have no {name!r}, which the model takes. Add it; None is a missing value.")
    values = [row.get(found) for row in rows] if is_records else rows[found]
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise PermanentError(f"{name!r} is one value, not a column. To score one row, put its dict in a list.")
    return values


def _clean(name: str, values: Any, kind: ColumnType) -> pa.Array:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # mixed types, or ids beyond 2^63
            values = pa.array([_as_text(value, kind) for value in values])
    clean, bad = convert_column(values, kind, Spelling(null_values=()))
    if bad.any():
        row = int(bad.argmax())
        raise PermanentError(f"Row {row} has {values[row].as_py()!r:.80} for {name!r}; give {EXPECTED[kind.storage]}.")
    return clean


def _as_text(value: Any, kind: ColumnType) -> str | list[Any] | None:
    if kind.storage.endswith("list"):
        items = value if isinstance(value, list | tuple | np.ndarray) else [value]
        return [_as_text(item, ColumnType(storage="text")) for item in items]
    return None if value is None or (isinstance(value, float) and np.isnan(value)) else str(value)
