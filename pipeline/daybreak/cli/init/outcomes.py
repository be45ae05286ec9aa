"""Find the columns that are written after the outcome. As features they score well on logs, and fail when served."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc

from daybreak.cli.init.sample import SampledColumn
from daybreak.rows.metadata import Mask, to_mask

LEAKING_AUC, SUSPECT_AUC = 0.98, 0.9
NEARLY_ALWAYS, SUSPECT_ODDS_RATIO = 0.9, 10
COMMON_SHARE, NEARLY_NEVER = 0.1, 0.02
PROOF_OF_GIVEN = 300
"""So many positives that all follow the label show that at least 99% do. `given` would erase the others."""
_BY_CHANCE = 1e-5

_REACTIONS = {"click", "clicked", "like", "liked", "dislike", "disliked", "hate", "follow", "followed", "comment"}
_REACTIONS |= {"commented", "forward", "forwarded", "share", "shared", "favorite", "favourite", "saved", "subscribe"}
_REACTIONS |= {"purchase", "purchased", "buy", "bought", "ordered", "cart", "conversion", "converted", "attributed"}
_REACTIONS |= {"install", "installed", "revenue", "spend", "spent", "paid", "tip", "reward", "rating", "engagement"}
_REACTIONS |= {"dwell", "stay", "watch", "watched", "play", "played", "view", "viewed", "read", "scroll", "enter"}
_REACTIONS |= {"finish", "finished", "completed", "completion", "skip", "skipped", "bounce", "bounced", "label"}
_REACTIONS |= {"reply", "replied", "retweet", "retweeted", "repost", "reposted", "bookmark", "bookmarked", "collect"}
_REACTIONS |= {"listen", "listened", "opened", "download", "downloaded", "upvote", "upvoted", "voted", "reported"}
_REACTIONS |= {"booked", "checkout", "refund", "refunded", "applied", "dismissed", "unsubscribed"}
_OF_THE_PAST = {"prior", "past", "last", "prev", "previous", "before", "ever", "recent", "lifetime", "history", "hist"}
_OF_THE_PAST |= {"avg", "average", "mean", "total", "num", "count", "cnt", "days", "d", "since"}
_OF_A_THING = {"id", "type", "position", "size"}


class Suspicion(NamedTuple):
    why: str
    is_certain: bool = False
    follows_label: bool = False
    """It varies with the label as a later reaction does, and is not merely a copy or a condition of it."""


class SideTask(NamedTuple):
    column: SampledColumn
    rate: float
    is_given: bool
    """It is 1 only where the label is."""


def suspect(column: SampledColumn, positives: Mask, by_name: bool) -> Suspicion | None:
    """Say why a column looks like an outcome, if it does. A rare one, such as a report of abuse, shows only by name."""
    if found := _by_values(column, positives):
        return found
    is_measured = column.numbers is not None or column.fitting("boolean") is not None
    return Suspicion("its name is that of a reaction") if by_name and is_measured and _is_reaction(column) else None


def side_task(column: SampledColumn, positives: Mask, suspicion: Suspicion | None) -> SideTask | None:
    """Tell whether a column that looks like an outcome is a further label of 0 and 1."""
    if not suspicion or (values := column.fitting("boolean")) is None:
        return None
    flags = to_mask(values)
    if not flags.any() or (flags == positives).all() or not (suspicion.follows_label or _is_reaction(column)):
        return None
    is_given = bool(flags.sum() >= PROOF_OF_GIVEN and not (flags & ~positives).any())
    return SideTask(column, float(flags.mean()), is_given)


def _is_reaction(column: SampledColumn) -> bool:
    return column.is_called(_REACTIONS) and not column.is_called(_OF_THE_PAST | _OF_A_THING)


def _by_values(column: SampledColumn, positives: Mask) -> Suspicion | None:
    rows, hits = len(positives), int(positives.sum())
    if math.comb(rows, min(hits, rows - hits, 50)) < 1 / _BY_CHANCE:  # so few rows can be told apart by luck
        return None
    scores = [_rate_in_other_half(column.codes, positives)]
    if column.numbers is not None:
        scores += [np.nan_to_num(sign * column.numbers, nan=gap) for sign in (1, -1) for gap in (-np.inf, np.inf)]
    if (auc := max(_auc(score, positives) for score in scores)) >= LEAKING_AUC:
        return Suspicion(f"gives the label away: alone it reaches an AUC of {auc:.3f}", is_certain=True)
    unusual = column.codes != np.bincount(column.codes[~positives]).argmax()
    count, with_label = int(unusual.sum()), int(positives[unusual].sum())
    if count and bdtrc(with_label - 1, count, hits / rows) < _BY_CHANCE:
        if with_label == count:
            why = f"gives the label away: the same on every negative row, it differs on {count:,} others"
            return Suspicion(why, is_certain=True, follows_label=True)
        odds_ratio = with_label / (count - with_label) * (rows - count - hits + with_label) / max(1, hits - with_label)
        if with_label >= NEARLY_ALWAYS * count and odds_ratio >= SUSPECT_ODDS_RATIO:
            usual = _value(column, ~unusual)
            why = f"where it is not {usual}, {with_label / count:.1%} of rows are positive"
            return Suspicion(why, follows_label=True)
    if column.numbers is not None and auc >= SUSPECT_AUC and min(hits, rows - hits) >= 20:
        return Suspicion(f"alone it reaches an AUC of {auc:.3f}")
    return _rules_out_label(column, positives)


def _rules_out_label(column: SampledColumn, positives: Mask) -> Suspicion | None:
    """Find a common value with next to no positives. An earlier step of a funnel has one: no click, no purchase."""
    rows, hits = np.bincount(column.codes), np.bincount(column.codes, positives).astype(np.int64)
    rate = positives.mean()
    for code in np.flatnonzero((rows >= COMMON_SHARE * len(positives)) & (hits <= NEARLY_NEVER * rate * rows)):
        if bdtr(hits[code], rows[code], rate) < _BY_CHANCE:
            value = _value(column, column.codes == code)
            return Suspicion(f"where it is {value}, {hits[code]:,} of {rows[code]:,} rows are positive")
    return None


def _value(column: SampledColumn, rows: Mask) -> str:
    """Show the value that these rows share."""
    return f"{column.text[int(rows.argmax())].as_py() or 'empty':.30}"


def _rate_in_other_half(codes: NDArray[np.int64], positives: Mask) -> NDArray[np.float64]:
    """Give each row its value's positive rate in the other half.

    No row sees its own label, or every rare id would look like a leak.
    """
    half = np.empty(len(codes), np.int64)
    half[np.argsort(positives, kind="stable")] = np.arange(len(codes)) % 2
    cells = 2 * codes + half
    size = 2 * int(codes.max()) + 2
    hits, rows = np.bincount(cells, positives, size), np.bincount(cells, minlength=size)
    return np.asarray((hits[cells ^ 1] + positives.mean()) / (rows[cells ^ 1] + 1))


def _auc(scores: NDArray[np.float64], positives: Mask) -> float:
    negatives = np.sort(scores[~positives])
    below = np.searchsorted(negatives, scores[positives], "left") + np.searchsorted(
        negatives, scores[positives], "right"
    )
    return float(below.mean() / 2 / len(negatives))
