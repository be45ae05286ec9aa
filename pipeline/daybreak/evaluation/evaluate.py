"""Metrics and their sampling errors from stored scores. Only histograms and sums reach the driver."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from operator import add
from typing import Any, TypeVar

import numpy as np

from daybreak.config.gate import GateConfig
from daybreak.evaluation.histogram import INFLUENCED, Edges, Histogram, quantiles
from daybreak.evaluation.metrics import Curves, Estimate, Evaluation, Metrics, Slice
from daybreak.evaluation.ranking import group_aucs, ranking_metrics
from daybreak.evaluation.segments import Floats, Segments, commonest_values
from daybreak.spark import Cluster
from daybreak.storage.location import Location

DECIMALS = 12
"""Rounding must not lift the AUC of constant scores above 0.5."""

T = TypeVar("T")


def evaluate(
    cluster: Cluster, files: Sequence[Location], models: Sequence[str], config: GateConfig
) -> tuple[Evaluation, dict[str, Curves]]:
    """`models` is `candidate`, and then `champion` if there is one. The curves are by model."""
    segments = Segments(models, commonest_values(cluster, files, config.slices, config.max_slice_values))
    edges = cluster.total(partial(_edges, segments), files, partial(_pairwise, quantiles))
    histograms = cluster.total(partial(_histograms, segments, edges), files, partial(_pairwise, add))
    errors = np.sqrt(cluster.total(partial(_variances, segments, histograms), files, add))
    ranked = ranking_metrics(cluster, files, segments, histograms)
    values = [found.means() | more for found, more in zip(histograms, ranked, strict=True)]
    rows, step = int(histograms[0].counts[0]), len(models)
    grouped = group_aucs(cluster, files, segments, rows) if config.group_by else [[] for _ in errors]
    whole, *parts = (
        _fields(histograms[at * step], dict(zip(models, values[at * step :], strict=False)), errors[at], grouped[at])
        for at in range(len(errors))
    )
    slices = (
        Slice(column=name, value=value, **part) for (name, value), part in zip(segments.slices, parts, strict=True)
    )
    curves = {model: found.curves() for model, found in zip(models, histograms, strict=False) if found.can_rank}
    return Evaluation(**whole, slices=tuple(slices)), curves


def _fields(first: Histogram, values: dict[str, dict[str, float]], errors: Floats, grouped: list[Estimate]) -> Any:
    """Those of a Comparison. `errors` and `grouped` have the candidate's, the champion's and the difference's."""
    fields: dict[str, object] = {"rows": int(first.counts[0]), "positives": int(first.counts[1])}
    for index, (model, found) in enumerate(values.items()):
        in_groups = {"group_auc": grouped[index].value} if grouped and "auc" in found else {}
        fields[model] = Metrics(**{name: round(value, DECIMALS) for name, value in (found | in_groups).items()})
    for index, view in enumerate(("candidate", "champion", "difference") if len(values) > 1 else ("candidate",)):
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
    """[segments, 3, INFLUENCED]."""
    influences, variances = map(Histogram.influences, histograms, segments.read(file)), []
    while models := list(islice(influences, len(segments.models))):
        variances.append([np.square(each).sum(axis=1) for each in (models[0], models[-1], models[0] - models[-1])])
    return np.array(variances)
