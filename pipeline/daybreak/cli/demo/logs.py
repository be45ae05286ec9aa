"""Click logs whose true click rate is known. Tastes drift, and each day brings new users and items."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

USERS, ITEMS, TAGS = 2000, 300, 20
NEW_SHARE = 0.05
"""Of users and of items, each day."""
DRIFT = 0.15
"""The share of each effect's deviation that is drawn anew each day."""
DEVICES = {"phone": 0.2, "laptop": -0.1, "tablet": -0.3}


class LoggedDay(NamedTuple):
    day: date
    rows: pa.Table
    """In the order of time."""
    true_rates: NDArray[np.float64]


class _Population:
    """Users or items, each with an id, a bias and a vector of tastes."""

    def __init__(self, prefix: str, size: int, random: np.random.Generator) -> None:
        self._prefix, self._random = prefix, random
        self._ids, self.traits = np.arange(size), random.normal(size=(size, 3))
        self._popularity = 1 / (np.arange(size) + size / 20)

    def draw(self, count: int) -> NDArray[np.int64]:
        return self._random.choice(len(self._ids), count, p=self._popularity / self._popularity.sum())

    def names(self, members: NDArray[np.int64]) -> pa.Array:
        return pc.binary_join_element_wise(self._prefix, pa.array(self._ids[members]).cast(pa.string()), "")

    def age(self) -> None:
        fresh = self._random.normal(size=self.traits.shape)
        is_new = self._random.random(len(self._ids)) < NEW_SHARE
        self.traits = np.where(is_new[:, None], fresh, np.sqrt(1 - DRIFT**2) * self.traits + DRIFT * fresh)
        self._ids = self._ids + is_new * len(self._ids)


def generate_days(first: date, rows: int, seed: int = 0, users: int = USERS, items: int = ITEMS) -> Iterator[LoggedDay]:
    """Generate one day after another, without end. The columns are ts, user, item, device, price, tags and click."""
    random = np.random.default_rng(seed)
    people, goods = _Population("u", users, random), _Population("i", items, random)
    tag_effects, day = random.normal(0, 0.5, TAGS), first
    while True:
        user, item, device = people.draw(rows), goods.draw(rows), random.integers(len(DEVICES), size=rows)
        tags, price = random.integers(TAGS, size=(rows, 2)), random.lognormal(3, 1, rows).round(2)
        ours, theirs = people.traits[user], goods.traits[item]
        logits = -1.9 + 0.6 * ours[:, 0] + 0.8 * theirs[:, 0] + 0.4 * (ours[:, 1:] * theirs[:, 1:]).sum(axis=1)
        logits += np.array([*DEVICES.values()])[device] + tag_effects[tags].mean(axis=1) - 0.4 * (np.log1p(price) - 3)
        rates = 1 / (1 + np.exp(-logits))
        times = np.datetime64(day, "ms") + np.sort(random.choice(86_400_000, rows, replace=False))
        tag_names = (pa.array(np.char.add("t", column.astype(str))) for column in tags.T)
        columns = {
            "ts": np.datetime_as_string(times, timezone="UTC"),
            "user": people.names(user),
            "item": goods.names(item),
            "device": np.array([*DEVICES])[device],
            "price": pa.array(price, mask=random.random(rows) < 0.02),
            "tags": pc.binary_join_element_wise(*tag_names, "|"),
            "click": (random.random(rows) < rates).astype(np.int8),
        }
        yield LoggedDay(day, pa.table(columns), rates)
        people.age()
        goods.age()
        day += timedelta(1)


def with_labels_shuffled(logged: LoggedDay) -> LoggedDay:
    """Give the clicks to other rows, as a broken join does. Every column still looks as usual."""
    order = np.random.default_rng(logged.day.toordinal()).permutation(len(logged.rows))
    rows = logged.rows.drop_columns("click").append_column("click", logged.rows["click"].take(order))
    return logged._replace(rows=rows)


def with_a_dead_feature(logged: LoggedDay) -> LoggedDay:
    """Empty the column `item`, as a renamed field does."""
    rows = logged.rows
    return logged._replace(
        rows=rows.set_column(rows.column_names.index("item"), "item", pa.nulls(len(rows), pa.string()))
    )


def half_empty(logged: LoggedDay) -> LoggedDay:
    """Drop the second half of the rows, as when the collector stops at noon."""
    return _with_rows(logged, np.arange(len(logged.rows) // 2))


def with_rows_duplicated(logged: LoggedDay) -> LoggedDay:
    """Repeat every third row, as a retried delivery does."""
    rows = np.arange(len(logged.rows))
    return _with_rows(logged, np.sort(np.append(rows, rows[::3])))


def _with_rows(logged: LoggedDay, rows: NDArray[np.int64]) -> LoggedDay:
    return LoggedDay(logged.day, logged.rows.take(rows), logged.true_rates[rows])


FAULTS = {
    "labels shuffled": with_labels_shuffled,
    "dead feature": with_a_dead_feature,
    "half empty": half_empty,
    "rows duplicated": with_rows_duplicated,
}


def best_auc(logged: LoggedDay, newest_rows: int) -> float:
    """Compute the AUC of the true click rates on the newest rows."""
    order = np.argsort(logged.true_rates[-newest_rows:])
    labels = np.asarray(logged.rows["click"], dtype=np.int64)[-newest_rows:][order]
    return float(np.cumsum(1 - labels) @ labels / labels.sum() / (1 - labels).sum())
