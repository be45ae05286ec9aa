"""Metrics and their sampling errors from stored scores. Only histograms and sums reach the driver."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import add
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from daybreak.config.gate import GateConfig
from daybreak.evaluation.histogram import INFLUENCED, Edges, Histogram, group_covariance, quantiles
from daybreak.evaluation.metrics import Curves, Estimate, Evaluation, Metrics, Slice
from daybreak.evaluation.ranking import group_aucs, ranking_metrics, sum_over_groups
from daybreak.evaluation.segments import GROUP, Floats, Segments, commonest_values, group_numbers
from daybreak.spark import Cluster
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table

DECIMALS = 12
"""Rounding must not lift the AUC of constant scores above 0.5."""

ROLES = ("candidate", "champion")

T = TypeVar("T")


def evaluate(
    cluster: Cluster, files: Sequence[Location], models: Sequence[str], config: GateConfig, clustered: bool = False
) -> tuple[Evaluation, dict[str, Curves]]:
    """Measure the candidate's scores, and the champion's if there is one. `models` names their columns, in that order.

    With `clustered`, errors allow for rows that share an id of `config.group_by`. The curves are by model.
    """
    segments = Segments(models, commonest_values(cluster, files, config.slices, config.max_slice_values))
    edges = cluster.total(partial(_edges, segments), files, partial(_pairwise, quantiles))
    histograms = cluster.total(partial(_histograms, segments, edges), files, partial(_pairwise, add))
    rows, step = int(histograms[0].counts[0]), len(models)
    variances = cluster.total(partial(_variances, segments, histograms), files, add)
    if clustered and config.group_by:
        variances += sum_over_groups(cluster, files, rows, partial(_covariances, segments, histograms)).clip(0)
    errors = np.sqrt(variances)
    ranked = ranking_metrics(cluster, files, segments, histograms)
    values = [found.means() | more for found, more in zip(histograms, ranked, strict=True)]
    grouped = group_aucs(cluster, files, segments, rows) if config.group_by else [[] for _ in errors]
    whole, *parts = (
        _fields(
            histograms[at * step], dict(zip(ROLES[:step], values[at * step :], strict=False)), errors[at], grouped[at]
        )
        for at in range(len(errors))
    )
    slices = (
        Slice(column=name, value=value, **part) for (name, value), part in zip(segments.slices, parts, strict=True)
    )
    curves = {model: found.curves() for model, found in zip(models, histograms, strict=False) if found.can_rank}
    return Evaluation(**whole, slices=tuple(slices)), curves


def _fields(first: Histogram, values: dict[str, dict[str, float]], errors: Floats, grouped: list[Estimate]) -> Any:
    """Make the fields of a Comparison.

    `errors` and `grouped` have the candidate's, the champion's and the difference's.
    """
    fields: dict[str, object] = {"rows": int(first.counts[0]), "positives": int(first.counts[1])}
    for index, (model, found) in enumerate(values.items()):
        in_groups = {"group_auc": grouped[index].value} if grouped and "auc" in found else {}
        fields[model] = Metrics(**{name: round(value, DECIMALS) for name, value in (found | in_groups).items()})
    for index, view in enumerate((*ROLES, "difference") if len(values) > 1 else ROLES[:1]):
        in_groups = {"group_auc": grouped[index].error} if grouped else {}
        fields[f"{view}_errors"] = dict(zip(INFLUENCED, errors[index].tolist(), strict=True)) | in_groups
    return fields


def _pairwise(combine: Callable[[T, T], T], first: list[T], second: list[T]) -> list[T]:
    return list(map(combine, first, second))


def _edges(segments: Segments, file: Location) -> list[Edges]:
    return [quantiles(scores.values) for scores in segments.read(file)]


def _histograms(segments: Segments, edges: list[Edges], file: Location) -> list[Histogram]:
    return list(map(Histogram.of, edges, segments.read(file)))


def _variances(segments: Segments, histograms: list[Histogram], file: Location) -> Floats:
    """Sum the metrics' variances, as [segments, 3, INFLUENCED]."""
    return np.array([np.square(each).sum(axis=2) for _, each in _influences(segments, histograms, read_table(file))])


def _covariances(segments: Segments, histograms: list[Histogram], rows: pa.Table) -> Floats:
    """Sum the metrics' covariances, as [segments, 3, INFLUENCED]."""
    found = _influences(segments, histograms, rows)
    return np.array(
        [np.apply_along_axis(group_covariance, 2, each, group_numbers(part[GROUP])) for part, each in found]
    )


def _influences(segments: Segments, histograms: list[Histogram], rows: pa.Table) -> Iterator[tuple[pa.Table, Floats]]:
    """Yield each segment's rows, with [3, INFLUENCED, rows]: their influence on each model and on the difference."""
    for at, table in enumerate(segments.tables(rows)):
        models = list(map(Histogram.influences, histograms[at * len(segments.models) :], segments.scores(table)))
        yield table, np.stack([models[0], models[-1], models[0] - models[-1]])
