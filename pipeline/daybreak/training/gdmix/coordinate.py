"""What coordinate descent asks of each coordinate. All ranks call each method together."""

from typing import NamedTuple, Protocol

from daybreak.loading.batch import Batch
from daybreak.models.gdmix.coefficients import Coefficients
from daybreak.models.gdmix.design import Floats, Numbers


class Block(NamedTuple):
    """Some of a rank's rows."""

    batch: Batch
    weights: Floats
    """0 for rows of the holdout, which are only scored."""
    places: Numbers
    """In the shuffled order of all rows, whatever the number of ranks."""


class Coordinate(Protocol):
    def add(self, block: Block) -> None: ...

    def begin(self, start: Coefficients) -> None:
        """After the last block."""

    def fit(self, offsets: Floats) -> None:
        """`offsets` has the other coordinates' logits, for this rank's rows in the order of their blocks."""

    def scores(self) -> Floats:
        """Its own logits, likewise."""

    def coefficients(self) -> Coefficients:
        """This rank's share."""
