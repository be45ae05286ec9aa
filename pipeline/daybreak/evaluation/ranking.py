"""The metrics that need rows in the order of their scores. Tasks sort a part each, so they are exact at any size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from daybreak.evaluation.histogram import Histogram
from daybreak.evaluation.metrics import INTERVAL_ERRORS, Estimate
from daybreak.evaluation.segments import GROUP, Floats, Integers, Scores, Segments, group_numbers
from daybreak.spark import Cluster
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table
from daybreak.tasks.metrics import BINARY, GROUP_AUC

ROWS_PER_TASK = 2_000_000


class _Range(NamedTuple):
    """Of the scores of one histogram: above `low`, up to `high`."""

    histogram: int
    low: float
    high: float
    above: Floats
    """The weight of negatives and of positives with higher scores."""


def ranking_metrics(
    cluster: Cluster, files: Sequence[Location], segments: Segments, histograms: Sequence[Histogram]
) -> list[dict[str, float]]:
    """Compute AUC and PR-AUC for each histogram, where it has them."""
    has_them = [found.can_rank and found.metrics == BINARY for found in histograms]
    ranges = [each for index, found in enumerate(histograms) if has_them[index] for each in _ranges(index, found)]
    sums = np.zeros((len(histograms), 2))
    for index, part in cluster.shuffle(partial(_deal, segments, ranges), partial(_rank, ranges), files, len(ranges)):
        sums[index] += part
    return [
        {"auc": pairs / found.totals.prod(), "pr_auc": precision / found.totals[1]} if is_ranked else {}
        for found, is_ranked, (pairs, precision) in zip(histograms, has_them, sums, strict=True)
    ]


def _ranges(index: int, found: Histogram) -> Iterator[_Range]:
    edges = found.grid.scores
    step, low = max(1, len(edges) * ROWS_PER_TASK // found.counts[0]), -np.inf
    for edge in range(step, len(edges), step):
        yield _Range(index, low, edges[edge], found.classes[:, 2 * edge + 2 :].sum(axis=1))
        low = edges[edge]
    yield _Range(index, low, np.inf, np.zeros(2))


def _deal(segments: Segments, ranges: Sequence[_Range], file: Location) -> Iterator[tuple[int, Floats]]:
    for index, (labels, weights, values, _) in enumerate(segments.read(file)):
        if own := [(key, each) for key, each in enumerate(ranges) if each.histogram == index]:
            distinct = _by_score(np.stack([values, weights * (1 - labels), weights * labels]))
            for key, each in own:
                start, end = np.searchsorted(distinct[0], [each.low, each.high], "right")
                yield key, distinct[:, start:end]


def _by_score(rows: Floats) -> Floats:
    """Merge rows of equal score, in ascending order.

    Input and result are [3, n]: score, negative weight, positive weight.
    """
    values, places = np.unique(rows[0], return_inverse=True)
    return np.stack([values, np.bincount(places, rows[1]), np.bincount(places, rows[2])])


def _rank(ranges: Sequence[_Range], key: int, pieces: Iterable[Floats]) -> tuple[int, Floats]:
    classes = _by_score(np.concatenate(list(pieces), axis=1))[1:, ::-1]
    (negatives, positives), (false, true) = classes, np.cumsum(classes, axis=1) + ranges[key].above[:, None]
    precision = np.divide(true, true + false, out=np.zeros_like(true), where=positives > 0)
    return ranges[key].histogram, np.array([(negatives * (true - positives / 2)).sum(), (positives * precision).sum()])


def group_aucs(cluster: Cluster, files: Sequence[Location], segments: Segments, rows: int) -> list[list[Estimate]]:
    """Compute the AUC within ids.

    For each segment: the first model's, the last's and their difference; or none, if no id has both classes.
    """
    totals = sum_over_groups(cluster, files, rows, partial(_rank_groups, segments))
    return [[_weighted_mean(*sums) for sums in segment if sums[0]] for segment in totals]


def sum_over_groups(
    cluster: Cluster, files: Sequence[Location], rows: int, measure: Callable[[pa.Table], Floats]
) -> Floats:
    """Add up a measure of tables that each hold whole groups. Rows without an id are left out."""
    tasks = max(1, -(-rows // ROWS_PER_TASK))
    parts = cluster.shuffle(
        partial(_deal_groups, tasks), lambda _, pieces: measure(pa.concat_tables(pieces)), files, tasks
    )
    return np.asarray(np.sum(parts, axis=0))


def _deal_groups(tasks: int, file: Location) -> Iterator[tuple[int, pa.Table]]:
    table = read_table(file)
    table = table.filter(table[GROUP].is_valid())
    keys = np.asarray(table[GROUP]) % tasks
    return ((key, table.filter(keys == key)) for key in range(tasks))


def _rank_groups(segments: Segments, rows: pa.Table) -> Floats:
    """Compute the sums that `_weighted_mean` takes, as [segments, 3, 5]."""
    sums = []
    for table, by_model in segments.split(rows):
        if GROUP_AUC not in by_model[0].metrics.all:
            sums.append(np.zeros((3, 5)))
            continue
        groups = group_numbers(table[GROUP])
        found = [_within_groups(groups, scores) for scores in by_model]
        (weights, first), (_weights, last) = found[0], found[-1]
        terms = [
            [weights, weights * aucs, weights**2, weights**2 * aucs, (weights * aucs) ** 2]
            for aucs in (first, last, first - last)
        ]
        sums.append(np.sum(terms, axis=2))
    return np.array(sums)


def _within_groups(groups: Integers, scores: Scores) -> tuple[Floats, Floats]:
    """Compute the weight and the AUC of each group that has both classes."""
    values, ranks = np.unique(scores.values, return_inverse=True)
    ties, places = np.unique(groups * len(values) + ranks, return_inverse=True)
    negatives, positives = (np.bincount(places, scores.weights * (scores.labels == label)) for label in (0, 1))
    owners = ties // max(1, len(values))
    group_negatives, group_positives = np.bincount(owners, negatives), np.bincount(owners, positives)
    in_earlier_groups = np.cumsum(group_negatives) - group_negatives
    pairs = np.bincount(owners, positives * (np.cumsum(negatives) - negatives / 2 - in_earlier_groups[owners]))
    mixed = (group_negatives > 0) & (group_positives > 0)
    weights = np.asarray(group_negatives + group_positives, np.float64)
    return weights[mixed], pairs[mixed] / (group_negatives * group_positives)[mixed]


def _weighted_mean(w: float, wx: float, ww: float, wwx: float, wwxx: float) -> Estimate:
    """Estimate a mean of groups. Few say little about their own spread, so the error is widened as by Student's t."""
    mean, groups = wx / w, w * w / ww
    if groups < 2:
        return Estimate(value=mean, error=1)
    variance = max(0, wwxx - 2 * mean * wwx + mean**2 * ww) / w**2 * groups / (groups - 1)
    return Estimate(value=mean, error=np.sqrt(variance) * stdtrit(groups - 1, 0.975) / INTERVAL_ERRORS)
