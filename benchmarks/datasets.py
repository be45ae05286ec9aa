"""The data sets on which models are compared: generated ones of several shapes, and two real ones."""

from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from daybreak.cli.demo.logs import generate_days

LABEL, TRUTH = "click", "true_rate"
ROWS = 200_000


@dataclass(frozen=True)
class Dataset:
    """Days to learn, in order, and rows to score. Generated rows may have their true rate, which is no feature."""

    days: list[pd.DataFrame]
    test: pd.DataFrame
    ids: list[str]
    numbers: list[str] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    """Text, separated by |."""


def in_one_day(rows: pd.DataFrame, ids: list[str], numbers: list[str]) -> Dataset:
    """Hold out the last fifth of rows that are in no order."""
    cut = len(rows) * 4 // 5
    return Dataset([rows[:cut]], rows[cut:], ids, numbers)


def clicked(rows: pd.DataFrame, logits: np.ndarray, random: np.random.Generator) -> pd.DataFrame:
    rates = expit(logits)
    return rows.assign(**{LABEL: (random.random(len(rows)) < rates).astype(int), TRUTH: rates})


def zipf(size: int, power: float, shift: float) -> np.ndarray:
    weights = 1 / (np.arange(size) + shift) ** power
    return weights / weights.sum()


def shop(truth: str, seed: int) -> Dataset:
    """Generate logit = user + item + device + price, for 3,000 users and 500 items.

    With `crossed`, the effects of item and price depend on the device. With `latent`, the dot product of a user's and
    an item's two hidden tastes is added.
    """
    random = np.random.default_rng(seed)

    def population(size: int) -> tuple[np.ndarray, np.ndarray]:
        members = random.choice(size, ROWS, p=zipf(size, 1, size / 20))
        return members, random.normal(size=(size, 3))[members]

    (user, ours), (item, theirs) = population(3000), population(500)
    device, price = random.integers(3, size=ROWS), random.normal(size=ROWS)
    logits = -1.5 + 0.6 * ours[:, 0] + 0.8 * theirs[:, 0] + 0.2 * device - 0.4 * price
    interactions = {
        "additive": 0,
        "crossed": 0.5 * (device - 1) * (theirs[:, 1] + price),
        "latent": (ours[:, 1:] * theirs[:, 1:]).sum(axis=1),
    }
    rows = pd.DataFrame({"user": user, "item": item, "device": device, "price": price})
    return in_one_day(clicked(rows, logits + interactions[truth], random), ["user", "item", "device"], ["price"])


def tastes(count: int, users: int, items: int, seed: int) -> Dataset:
    """Generate equally common users and items with so many hidden tastes, which no heavy user helps to find."""
    random = np.random.default_rng(seed)
    user, item = random.integers(users, size=ROWS), random.integers(items, size=ROWS)
    ours, theirs = random.normal(size=(users, count + 1))[user], random.normal(size=(items, count + 1))[item]
    liking = 1.3 / np.sqrt(count) * (ours[:, 1:] * theirs[:, 1:]).sum(axis=1)
    rows = clicked(
        pd.DataFrame({"user": user, "item": item}), liking - 1 + 0.55 * ours[:, 0] + 0.65 * theirs[:, 0], random
    )
    return in_one_day(rows, ["user", "item"], [])


def apps(seed: int) -> Dataset:
    """Generate logs shaped like Frappe's: each use of an app, in its context, beside two apps drawn at random."""
    random, users, items, uses = np.random.default_rng(seed), 957, 4082, 96_000
    liking = random.normal(size=(users, 4)) @ random.normal(size=(4, items))
    installed = np.argsort(-(np.log(zipf(items, 1.25, 3)) + liking / 2 + random.gumbel(size=liking.shape)), axis=1)
    user = random.choice(users, uses, p=zipf(users, 1, 30))
    item = installed[user, (random.random(uses) ** 1.7 * random.integers(8, 60, users)[user]).astype(int)]
    city, weekday = random.choice(233, users, p=zipf(233, 1, 1))[user], random.integers(7, size=uses)
    columns = {
        "user": user,
        "item": item,
        "daytime": (random.integers(4, size=uses) + item % 4) % 7,
        "weekday": weekday,
        "weekend": weekday // 5,
        "place": random.choice(3, uses, p=[0.8, 0.15, 0.05]),
        "paid": item % 23 // 22,
        "weather": random.choice(9, uses, p=zipf(9, 1, 1)),
        "country": city % 80,
        "city": city * (random.random(uses) < 0.6),
    }
    used = pd.DataFrame(columns | {LABEL: 1})
    unused = [used.assign(item=random.integers(items, size=uses), **{LABEL: 0}) for _ in range(2)]
    return in_one_day(pd.concat([used, *unused]).sample(frac=1, random_state=seed), list(columns), [])


def ads(seed: int) -> Dataset:
    """Generate logs shaped like Criteo's: 26 columns of rare ids, and 13 counts that act in curves and pairs."""
    random, sizes = np.random.default_rng(seed), [(10, 1000, 100_000, 1_000_000)[at % 4] for at in range(26)]
    ids, x = [random.zipf(1.15, ROWS) % size for size in sizes], random.normal(size=(13, ROWS))
    logits = sum(random.normal(0, random.choice([0, 0.1, 0.2, 0.45]), max(each) + 1)[each] for each in ids)
    for pair in ((0, 1), (4, 5), (8, 12), (1, 9)):
        first, second = (random.normal(size=(sizes[at], 2))[ids[at]] for at in pair)
        logits += 0.3 * (first * second).sum(axis=1)
    logits += 0.4 * np.sin(2 * x[0]) + 0.3 * abs(x[1]) + 0.5 * (x[2] > 0.5) + 0.3 * x[3] + 0.3 * x[4] * x[5]
    logits += 0.6 * (x[6] > 0) * (x[7] > 0) + 0.3 * x[8] * (ids[0] % 2 * 2 - 1)
    counts = np.where(random.random(x.shape) < 0.1, np.nan, np.floor(np.exp(1 + np.arange(13)[:, None] % 5 + 1.5 * x)))
    named, numbers = {f"C{at}": each for at, each in enumerate(ids)}, {f"I{at}": each for at, each in enumerate(counts)}
    rows = clicked(pd.DataFrame(named | numbers), logits - logits.mean() - 2.2, random)
    return in_one_day(rows, list(named), list(numbers))


def demo_days(count: int, rows: int, seed: int) -> Dataset:
    """Take the demo's logs, whose tastes drift and whose ids come and go. The day after the last is scored."""
    days = islice(generate_days(date(2026, 3, 1), rows, seed), count + 1)
    *learnt, test = (each.rows.to_pandas().assign(**{TRUTH: each.true_rates}) for each in days)
    return Dataset(learnt, test, ["user", "item", "device"], ["price"], ["tags"])


def kuairand(folder: Path, count: int | None = None) -> Dataset:
    """Read KuaiRand's days, or its first `count`, as `examples/kuairand.yaml` does. The last two are scored."""
    users, videos = (pd.read_csv(next(folder.glob(f"{name}.csv*"))) for name in ("users", "videos"))
    days = [
        pd.read_csv(file).rename(columns={"is_click": LABEL}).merge(users, "left").merge(videos, "left")
        for file in sorted(folder.glob("logs/*/log.csv*"))[:count]
    ]
    ids = ["user_id", "video_id", "tab", "author_id", "upload_type", "user_active_degree"]
    return Dataset(days[:-2], pd.concat(days[-2:]), ids, ["duration_ms", "register_days"])


def movielens(folder: Path, seed: int) -> Dataset:
    """Read MovieLens-100k with the example's features. A rating above 3 is a click."""
    genres = [f"genre_{at}" for at in range(19)]
    ratings = pd.read_csv(folder / "u.data", sep="\t", names=["user", "item", "rating", "ts"])
    users = pd.read_csv(folder / "u.user", sep="|", names=["user", "age", "gender", "occupation", "zip"])
    names = ["item", "title", "released", "on_video", "url", *genres]
    rows = ratings.merge(users).merge(pd.read_csv(folder / "u.item", sep="|", names=names, encoding="latin-1"))
    rows = rows.assign(year=pd.to_numeric(rows["released"].str[-4:]), **{LABEL: (rows["rating"] > 3).astype(int)})
    ids = ["user", "item", "gender", "occupation"]
    return in_one_day(rows.sample(frac=1, random_state=seed), ids, ["age", "year", *genres])
