"""Score whole days with several stored models, at a cost that does not grow with the day."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from daybreak.evaluation.histogram import Histogram
from daybreak.evaluation.metrics import Comparison, Metrics
from daybreak.evaluation.scoring import StoredModel, labels_of, weights_of
from daybreak.evaluation.second_look import Look
from daybreak.evaluation.segments import Floats, Scores
from daybreak.hashing import seeded, to_unit
from daybreak.rows.metadata import keys_of
from daybreak.spark import Cluster, InlineCluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange
from daybreak.storage.location import Location
from daybreak.tasks.task import ONE_TASK, AnyTask

MOST_READ, MOST_SCORED = 4_000_000, 50_000
"""Of a day's rows; and of each of the main task's classes among them.

So rare positives are all scored, with a sample of the negatives. An amount above 0 counts as a positive.
"""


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


def look_at(
    cluster: Cluster, work: Location, draws: Sequence[DayDraw], models: dict[str, StoredModel], tasks: Sequence[AnyTask]
) -> list[Look]:
    """Measure each model on each day, against the model before it. Each has all these tasks, and is loaded once."""
    cluster = InlineCluster() if isinstance(cluster, InlineCluster) else cluster  # one model at a time in a process
    scored, looks = cluster.map(partial(_score, work, draws, tasks), list(models.values())), []
    for draw, by_model in zip(draws, zip(*scored, strict=True), strict=True):
        by_task = (
            looks_of(draw.day, dict(zip(models, scores, strict=True)), task)
            for task, scores in zip(tasks, zip(*by_model, strict=True), strict=True)
        )
        for main, *sides in zip(*by_task, strict=True):
            found = main.found.model_copy(update={"side_tasks": tuple(each.found for each in sides)})
            looks.append(main.model_copy(update={"found": found}))
    return looks


def _score(
    work: Location, draws: Sequence[DayDraw], tasks: Sequence[AnyTask], model: StoredModel
) -> list[list[Scores]]:
    """Give the model's scores by day and task."""
    scorer = model.kind.load(model.folder)

    def score(draw: DayDraw, row_range: RowRange) -> list[tuple[np.ndarray, ...]]:
        rows = read_range(work, row_range, list(scorer.columns))
        shares = np.minimum(draw.shares, 1)[np.int64(np.asarray(labels_of(rows, tasks[0])) > 0)]
        rows = rows.filter(is_drawn := to_unit(seeded(keys_of(rows), 0, "second look")) < shares)
        weights, found = np.asarray(weights_of(rows)) / shares[is_drawn], model.predict(scorer, tasks, row_range, rows)
        return [(np.asarray(labels_of(rows, task), np.float64), weights, found[task]) for task in tasks]

    def score_day(draw: DayDraw) -> list[Scores]:
        by_task = zip(tasks, zip(*(score(draw, each) for each in draw.row_ranges), strict=True), strict=True)
        return [Scores.where_known(task, *map(np.concatenate, zip(*pieces, strict=True))) for task, pieces in by_task]

    return list(map(score_day, draws))


def looks_of(day: date, scores: dict[str, Scores], task: AnyTask = ONE_TASK[0]) -> list[Look]:
    """Turn successive models' scores of the same rows into each one's metrics, and its difference from the last."""

    def errors(influences: Floats) -> dict[str, float]:
        return dict(zip(task.metrics.with_errors, np.linalg.norm(influences, axis=1).tolist(), strict=True))

    measured, looks = {name: _measured(each) for name, each in scores.items()}, []
    for before, name in zip([None, *scores], scores, strict=False):
        (metrics, influences), labels = measured[name], scores[name].labels
        theirs = measured[before] if before else None
        found = Comparison(
            task=task.name,
            kind=task.kind,
            rows=len(labels),
            positives=np.count_nonzero(labels),
            candidate=metrics,
            champion=theirs[0] if theirs else None,
            candidate_errors=errors(influences),
            difference_errors=errors(influences - theirs[1]) if theirs else {},
        )
        looks.append(Look(day=day, version=name, predecessor=before, found=found))
    return looks


def _measured(scores: Scores) -> tuple[Metrics, Floats]:
    """Give the metrics, and each row's influence on them."""
    histogram = Histogram.of(scores)
    return Metrics(**histogram.measure()), histogram.influences(scores)
