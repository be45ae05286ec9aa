"""Score whole days with several stored models, at a cost that does not grow with the day."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daybreak.evaluation.histogram import INFLUENCED, Histogram
from daybreak.evaluation.metrics import Comparison, Metrics
from daybreak.evaluation.scoring import StoredModel
from daybreak.evaluation.second_look import Look
from daybreak.evaluation.segments import Floats, Scores
from daybreak.hashing import seeded, to_unit
from daybreak.rows.metadata import LABEL, WEIGHT, keys_of
from daybreak.spark import Cluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange
from daybreak.storage.location import Location

MOST_READ, MOST_SCORED = 4_000_000, 50_000
"""Of a day's rows; and of each class among them. So rare positives are all scored, with a sample of the negatives."""


class DayDraw(NamedTuple):
    """The files of a day that are read, and the share of their negatives and of their positives that is scored."""

    day: date
    row_ranges: Sequence[RowRange]
    shares: tuple[float, float]


def draw_of(day: date, row_ranges: Sequence[RowRange], positives: int) -> DayDraw:
    """Choose files from all over the day, and shares that bound the rows to be scored."""
    rows = sum(each.file_rows for each in row_ranges)
    chosen = row_ranges[:: ceil(rows / MOST_READ)]
    read = sum(each.file_rows for each in chosen) / rows
    return DayDraw(
        day, chosen, (MOST_SCORED / max(1, read * (rows - positives)), MOST_SCORED / max(1, read * positives))
    )


def look_at(cluster: Cluster, work: Location, draws: Sequence[DayDraw], models: dict[str, StoredModel]) -> list[Look]:
    """Measure each model on each day, against the model before it. Each is loaded once, by one task."""
    scored = cluster.map(partial(_score, work, draws), list(models.values()))
    by_day = zip(draws, zip(*scored, strict=True), strict=True)
    return [look for draw, scores in by_day for look in looks_of(draw.day, dict(zip(models, scores, strict=True)))]


def _score(work: Location, draws: Sequence[DayDraw], model: StoredModel) -> list[Scores]:
    scorer = model.kind.load(model.folder)

    def score(draw: DayDraw, row_range: RowRange) -> Scores:
        rows = read_range(work, row_range, list(scorer.columns))
        shares = np.minimum(draw.shares, 1)[np.asarray(rows[LABEL], np.int64)]
        rows = rows.filter(is_drawn := to_unit(seeded(keys_of(rows), 0, "second look")) < shares)
        weights = np.asarray(rows[WEIGHT], np.float64) if WEIGHT in rows.column_names else 1
        values: NDArray[np.float32] = scorer.score(rows) if len(rows) else np.zeros(0, np.float32)
        return Scores(np.asarray(rows[LABEL], np.int64), weights / shares[is_drawn], values)

    pieces = ([score(draw, row_range) for row_range in draw.row_ranges] for draw in draws)
    return [Scores(*map(np.concatenate, zip(*of_day, strict=True))) for of_day in pieces]


def looks_of(day: date, scores: dict[str, Scores]) -> list[Look]:
    """Turn successive models' scores of the same rows into each one's metrics, and its difference from the last."""
    measured, looks = {name: _measured(each) for name, each in scores.items()}, []
    for before, name in zip([None, *scores], scores, strict=False):
        (metrics, influences), labels = measured[name], scores[name].labels
        theirs = measured[before] if before else None
        found = Comparison(
            rows=len(labels),
            positives=int(labels.sum()),
            candidate=metrics,
            champion=theirs[0] if theirs else None,
            candidate_errors=_errors(influences),
            difference_errors=_errors(influences - theirs[1]) if theirs else {},
        )
        looks.append(Look(day=day, version=name, predecessor=before, found=found))
    return looks


def _measured(scores: Scores) -> tuple[Metrics, Floats]:
    """Give the metrics, and each row's influence on them. Every score has its own bin, so the AUC is exact."""
    histogram = Histogram.of(np.unique(scores.values[np.isfinite(scores.values)]), scores)
    return Metrics(**histogram.means(), auc=histogram.auc if histogram.can_rank else None), histogram.influences(scores)


def _errors(influences: Floats) -> dict[str, float]:
    return dict(zip(INFLUENCED, np.linalg.norm(influences, axis=1).tolist(), strict=True))
