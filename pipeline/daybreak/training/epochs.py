"""What each epoch of a run does, as pure functions; and the search by which a first run chooses its epochs and penalty.

The search watches a slice of the training rows. After the first epoch, an id's embedding holds the labels of its own
rows, and dense layers that went on learning would come to trust it too much. So further epochs refine the tables alone,
under a lower penalty whenever that stalls. Then the dense layers get their turn too, for as long as it helps. The best
epoch is kept, and it learns the watched rows last, as it would a new day's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from daybreak.config.training import TrainConfig
from daybreak.loading.shards import ShardPlan, plan_shards
from daybreak.record import Record

FIRST_PENALTY = 10.0
LOOSENING, MOST_STALLS = 0.75, 3
STALL, SETBACK = 0.002, -0.001
"""An epoch has stalled, or done harm, where it takes less than this share off the lowest loss."""

FEWEST_ROWS, MOST_EPOCHS, MOST_ROWS = 5000, 12, 4_000_000
"""The last bounds the rows of all a search's epochs together."""
WATCHED_SHARE, MOST_WATCHED = 0.1, 10_000
DENSE_EPOCHS_SHARE = 0.25
"""Of a search's epochs, the tables alone leave at least this share to the dense layers."""


@dataclass(frozen=True)
class Epoch:
    """How one pass over the rows learns."""

    kept: float = 1.0
    """The share of the tables' evidence that is kept, before the pass. Their values shrink accordingly."""
    weight: float = 1.0
    """What a row counts for in the tables. With `kept` it sums to 1, so that a row is never counted twice."""
    penalty_factor: float = 1.0
    trains_dense: bool = True
    starts_from_best: bool = False
    learns_watched: bool = False


FIRST = Epoch()
AGAIN = Epoch(kept=0.5, weight=0.5)
TABLES_AGAIN = replace(AGAIN, trains_dense=False)
LAST = Epoch(starts_from_best=True, learns_watched=True)


class Search(Record):
    """The rows and the bounds of a search."""

    learnt: ShardPlan
    watched: ShardPlan
    most_epochs: int
    chooses_penalty: bool
    has_tables: bool

    @property
    def most_steps(self) -> int:
        return self.most_epochs * self.learnt.steps + self.watched.steps

    def rows_after(self, step: int, epochs: int) -> int:
        """Count the rows that a search of so many epochs has taken after so many steps."""
        repeated = min(step, epochs * self.learnt.steps)
        return self.learnt.rows_after(repeated) + self.watched.rows_after(step - repeated)

    def next_epoch(self, losses: Sequence[float]) -> Epoch:
        """Decide on the next pass, from the loss on the watched rows after each so far."""
        epoch, stalls = FIRST, 0
        for done, loss in enumerate(losses, 1):
            gain = 1 - loss / (min(losses[: done - 1]) or 1) if done > 1 else 1.0
            stalls += gain < STALL
            if done == self.most_epochs or (epoch.trains_dense and gain < STALL):
                return LAST
            if epoch.trains_dense:
                epoch = TABLES_AGAIN if done == 1 and self.has_tables else AGAIN
            elif gain < SETBACK or stalls > MOST_STALLS or done >= (1 - DENSE_EPOCHS_SHARE) * self.most_epochs:
                epoch = replace(AGAIN, starts_from_best=True)
            else:
                epoch = replace(TABLES_AGAIN, penalty_factor=LOOSENING if gain < STALL and self.chooses_penalty else 1)
        return epoch


def plan_search(shards: ShardPlan, table_rows: int, chooses_penalty: bool) -> Search | None:
    """Plan a search over these rows, unless they are too few to choose by, or too many to pass over again.

    Each epoch also shrinks and saves the tables, so their rows count too.
    """
    epochs = min(MOST_EPOCHS, MOST_ROWS // (shards.rows + table_rows))
    if shards.rows < FEWEST_ROWS or epochs < 2:
        return None
    cut = shards.rows - min(MOST_WATCHED, int(WATCHED_SHARE * shards.rows))
    learnt, watched = (
        plan_shards(shards.group_rows, shards.lanes, shards.batch_size, span)
        for span in (range(cut), range(cut, shards.rows))
    )
    if learnt.steps <= watched.steps:
        return None
    return Search(
        learnt=learnt, watched=watched, most_epochs=epochs, chooses_penalty=chooses_penalty, has_tables=table_rows > 0
    )


def fixed_epoch(config: TrainConfig, number: int, is_fresh: bool) -> Epoch:
    """Describe an epoch of a run that does not search. A parent's evidence is kept, as its rows are gone."""
    if is_fresh:
        return AGAIN if number else FIRST
    return FIRST if config.early_stopping else Epoch(weight=1 / config.most_epochs)


def default_epochs(rows: int, table_rows: int, is_fresh: bool) -> int:
    """Choose 1 or 2. One leaves a new model on small data half learnt; where ids are rare, two would memorise them."""
    return 2 if is_fresh and 10 * table_rows <= rows <= 1_000_000 else 1
