"""Weights and optimizer state as NumPy files. Nothing in them depends on the number of ranks, and none is a pickle."""

import io

import numpy as np
from numpy.typing import NDArray

from daybreak.record import Record
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, require_manifest

Arrays = list[NDArray[np.float32]]
"""A weight, and then the optimizer's state for it."""
Labels = list[tuple[str, ...]]


class Weight(Record):
    files: list[str]
    row_labels: Labels | None = None


class Index(Manifest):
    steps: int
    dense: dict[str, Weight]
    tables: dict[str, Weight]


class Checkpoint:
    def __init__(self, folder: Location) -> None:
        self._folder, self._index = folder, require_manifest(folder / "index.json", Index)
        self.steps = self._index.steps

    def dense(self, name: str) -> tuple[Arrays, Labels | None]:
        weight = self._index.dense[name]
        return self._load(weight), weight.row_labels

    def table(self, feature: str) -> Arrays:
        return self._load(self._index.tables[feature])

    def _load(self, weight: Weight) -> Arrays:
        return [_read(self._folder / name) for name in weight.files]


class CheckpointWriter:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._dense: dict[str, Weight] = {}
        self._tables: dict[str, Weight] = {}

    def add_dense(self, name: str, arrays: Arrays, row_labels: Labels | None) -> None:
        self._dense[name] = Weight(files=self._store(f"dense/{len(self._dense)}", arrays), row_labels=row_labels)

    def add_table(self, feature: str, arrays: Arrays) -> None:
        self._tables[feature] = Weight(files=self._store(f"sparse/{len(self._tables)}", arrays))

    def finish(self, steps: int) -> None:
        (self._folder / "index.json").write(Index(steps=steps, dense=self._dense, tables=self._tables).to_bytes())

    def _store(self, stem: str, arrays: Arrays) -> list[str]:
        names = [f"{stem}-{slot}.npy" for slot in range(len(arrays))]
        for name, array in zip(names, arrays, strict=True):
            with (self._folder / name).create() as file:
                np.save(file, array, allow_pickle=False)
        return names


def _read(location: Location) -> NDArray[np.float32]:
    """In one request: NumPy would read a stream in many small pieces."""
    return np.asarray(np.load(io.BytesIO(location.read()), allow_pickle=False))
