"""Send rows to the rank that owns their entity, and later one number for each of them, there and back."""

import numpy as np
from scipy import sparse

from daybreak.features.schema import FIRST_ROW
from daybreak.models.gdmix.design import Floats, Numbers
from daybreak.training.team import Team


class Routes:
    """An entity belongs to the rank of its number modulo theirs. Rows with a missing or unseen one go nowhere."""

    def __init__(self, team: Team) -> None:
        self._team, self._rows, self._arrived = team, 0, 0
        self._blocks: list[tuple[Numbers, Numbers, Numbers]] = []
        """For each: the rows that were sent, how many went to each rank, and how many came from each."""

    def send(self, entities: Numbers, matrix: sparse.csr_array, figures: Floats) -> tuple[sparse.csr_array, Floats]:
        """Returns what arrives. Its figures get two more columns: the entity, and its number among arrivals."""
        team, known = self._team, np.flatnonzero(entities >= FIRST_ROW)
        owners = entities[known] % team.size
        rows, counts = known[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=team.size)
        matrix = matrix[rows]
        heads = np.column_stack([figures[rows], entities[rows], np.diff(matrix.indptr)])
        heads, arrivals = team.exchanged(heads, counts)
        entry_counts = np.diff(matrix.indptr[np.cumsum([0, *counts])])
        entries, _ = team.exchanged(np.column_stack([matrix.data, matrix.indices]), entry_counts)
        offsets, numbers = np.append(0, np.cumsum(heads[:, -1], dtype=np.int64)), self._arrived + np.arange(len(heads))
        self._blocks.append((self._rows + rows, counts, arrivals))
        self._rows, self._arrived = self._rows + len(entities), self._arrived + len(heads)
        arrived = sparse.csr_array(
            (entries[:, 0], entries[:, 1].astype(np.int64), offsets), (len(heads), matrix.shape[1])
        )
        return arrived, np.column_stack([heads[:, :-1], numbers])

    @property
    def arrived(self) -> int:
        return self._arrived

    def to_owners(self, values: Floats) -> Floats:
        return np.concatenate([self._team.exchanged(values[rows], counts)[0] for rows, counts, _ in self._blocks])

    def from_owners(self, values: Floats) -> Floats:
        """0 for the rows that went nowhere."""
        returned, stop = np.zeros(self._rows), 0
        for rows, _, arrivals in self._blocks:
            start, stop = stop, stop + int(arrivals.sum())
            returned[rows] = self._team.exchanged(values[start:stop], arrivals)[0]
        return returned
