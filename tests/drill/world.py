"""Logs of a site with seasons, weekends, growth and ids that turn over; and what can happen to a day of them."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from scipy.special import expit

from tests.runs import day

USERS, ITEMS, CAMPAIGNS_A_DAY, CAMPAIGN_DAYS, USER_DAYS = 300, 60, 4, 7, 120
FEATURES = {"numeric": ["price"], "categorical": ["user", "item", "campaign", "device", "page"]}


@dataclass(frozen=True)
class Conditions:
    """How a day differs from an ordinary one, for reasons that are real."""

    volume: float = 1.0
    rate: float = 1.0
    price_unit: float = 1.0
    item_prefix: str = "i"
    phone_share: float = 0.5

    def times(self, volume=1.0, rate=1.0, **others):
        return replace(self, volume=self.volume * volume, rate=self.rate * rate, **others)


ORDINARY = Conditions()


class World:
    """Any day can be generated alone, and is the same each time."""

    def __init__(self, seed=0, rows=6000):
        self._seed, self._rows, random = seed, rows, np.random.default_rng(seed)
        self._users, self._campaigns = random.normal(0, 0.5, 20 * USERS), random.normal(0, 0.5, 5000)
        self._items, self._phases = random.normal(0, 0.8, ITEMS), random.uniform(0, 2 * np.pi, ITEMS)

    def columns(self, number, conditions=ORDINARY):
        random, today = np.random.default_rng([self._seed, number]), day(number)
        season, is_weekend = np.sin(2 * np.pi * number / 365), today.weekday() >= 5
        level = (1 + 0.15 * season) * 1.3 ** (number / 365) * (0.7 if is_weekend else 1) * random.lognormal(0, 0.05)
        size = int(self._rows * conditions.volume * level)
        user = random.integers(USERS, size=size) + USERS * number // USER_DAYS
        campaign = random.integers(CAMPAIGNS_A_DAY * CAMPAIGN_DAYS, size=size) + CAMPAIGNS_A_DAY * number
        item, price = random.integers(ITEMS, size=size), random.lognormal(3, 1, size)
        is_phone = random.random(size) < conditions.phone_share
        tastes = self._items * (1 + 0.4 * np.sin(self._phases + number / 30))
        logits = -2.3 + self._users[user] + tastes[item] + self._campaigns[campaign] + 1.2 * is_phone
        logits += -0.3 * (np.log(price) - 3) + 0.1 * season + 0.05 * is_weekend + random.normal(0, 0.02)
        midnight = int(datetime(today.year, today.month, today.day, tzinfo=UTC).timestamp())
        return {
            "ts": midnight + np.sort(random.integers(86_400, size=size)),
            "user": user,
            "item": np.char.add(conditions.item_prefix, item.astype(str)),
            "campaign": campaign,
            "device": np.where(is_phone, "phone", "laptop"),
            "page": random.choice(["home", "search"], size),
            "price": (price * conditions.price_unit).round(2),
            "click": (random.random(size) < conditions.rate * expit(logits)).astype(np.int8),
        }

    def table(self, number, conditions=ORDINARY, fault=None):
        columns = self.columns(number, conditions)
        return pa.table(FAULTS[fault](columns, np.random.default_rng([self._seed, number, 1])) if fault else columns)


def _leak(columns, share_of_day=1.0):
    """The page is logged after the click. Its values and their shares stay ordinary enough."""
    is_spoilt = np.arange(len(columns["click"])) < share_of_day * len(columns["click"])
    return columns | {"page": np.where(is_spoilt, np.where(columns["click"], "search", "home"), columns["page"])}


def _rows(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


FAULTS = {
    "leak": lambda columns, _: _leak(columns),
    "leak until evening": lambda columns, _: _leak(columns, 0.8),
    "lost clicks": lambda each, random: each | {"click": each["click"] * (random.random(len(each["ts"])) > 1 / 3)},
    "shuffled labels": lambda columns, random: columns | {"click": random.permutation(columns["click"])},
    "dead feature": lambda columns, _: columns | {"item": np.full(len(columns["ts"]), "")},
    "half a day": lambda columns, _: _rows(columns, slice(len(columns["ts"]) // 2)),
    "delivered twice": lambda columns, _: _rows(columns, np.repeat(np.arange(len(columns["ts"])), 2)),
}
