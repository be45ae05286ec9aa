"""Metrics and their sampling errors from stored scores. Only histograms and sums reach the driver."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from operator import add
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from daybreak.config.gate import GateConfig
from daybreak.evaluation.histogram import Grid, Histogram, group_covariance
from daybreak.evaluation.metrics import Curves, Estimate, Evaluation, Metrics, Slice
from daybreak.evaluation.ranking import group_aucs, ranking_metrics, sum_over_groups
from daybreak.evaluation.segments import GROUP, Floats, Segments, commonest_values, group_numbers, task_column
from daybreak.spark import Cluster
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table
from daybreak.tasks.task import ONE_TASK, AnyTask

DECIMALS = 12
"""Rounding must not lift the AUC of constant scores above 0.5."""

ROLES = ("candidate", "champion")

T = TypeVar("T")


def evaluate(
    cluster: Cluster,
    files: Sequence[Location],
    models: Sequence[str],
    config: GateConfig,
    clustered: bool = False,
    tasks: Sequence[AnyTask] = ONE_TASK,
    alone: Collection[str] = (),
) -> tuple[Evaluation, dict[str, Curves]]:
    """Measure the candidate's scores, and the champion's if there is one. `models` names their columns, in that order.

    `alone` names the tasks that the champion lacks. With `clustered`, errors allow for rows that share an id of
    `config.group_by`. The curves are by column. All tasks share the same few passes over the files.
    """
    segments = Segments(models, tasks, commonest_values(cluster, files, config.slices, config.max_slice_values))
    grids = cluster.total(partial(_grids, segments), files, partial(_pairwise, Grid.merged))
    histograms = cluster.total(partial(_histograms, segments, grids), files, partial(_pairwise, add))
    rows, step = max(int(each.counts[0]) for each in histograms), len(models)
    variances = cluster.total(partial(_variances, segments, histograms), files, add)
    if clustered and config.group_by:
        variances += sum_over_groups(cluster, files, rows, partial(_covariances, segments, histograms)).clip(0)
    errors = np.sqrt(variances)
    ranked = ranking_metrics(cluster, files, segments, histograms)
    values = [found.measure() | exact for found, exact in zip(histograms, ranked, strict=True)]
    grouped = group_aucs(cluster, files, segments, rows) if config.group_by else [[] for _ in errors]
    evaluations, curves, size = [], dict[str, Curves](), 1 + len(segments.slices)
    for task, first in zip(tasks, range(0, len(errors), size), strict=True):
        count = 1 if task.name in alone else step
        whole, *parts = (
            _fields(task, histograms[at * step], values[at * step :][:count], errors[at], grouped[at])
            for at in range(first, first + size)
        )
        named = zip(segments.slices, parts, strict=True)
        slices = tuple(Slice(column=name, value=value, **part) for (name, value), part in named)
        evaluations.append(Evaluation(**whole, slices=slices))
        drawn = zip(models, histograms[first * step :], strict=False)
        curves |= {task_column(model, task): found.curves() for model, found in drawn if found.can_rank}
    return evaluations[0].model_copy(update={"side_tasks": tuple(evaluations[1:])}), curves


def _fields(
    task: AnyTask, first: Histogram, values: list[dict[str, float]], errors: Floats, grouped: list[Estimate]
) -> Any:
    """Make the fields of a Comparison.

    `errors` and `grouped` have the candidate's, the champion's and the difference's.
    """
    rows, positives, _ = first.counts.tolist()
    fields: dict[str, object] = {"task": task.name, "kind": task.kind, "rows": rows, "positives": positives}
    for index, (model, found) in enumerate(zip(ROLES, values, strict=False)):
        in_groups = {"group_auc": grouped[index].value} if grouped and "auc" in found else {}
        fields[model] = Metrics(**{name: round(value, DECIMALS) for name, value in (found | in_groups).items()})
    for index, view in enumerate((*ROLES, "difference") if len(values) > 1 else ROLES[:1]):
        in_groups = {"group_auc": grouped[index].error} if grouped else {}
        fields[f"{view}_errors"] = dict(zip(task.metrics.with_errors, errors[index].tolist(), strict=True)) | in_groups
    return fields


def _pairwise(combine: Callable[[T, T], T], first: list[T], second: list[T]) -> list[T]:
    return list(map(combine, first, second))


def _grids(segments: Segments, file: Location) -> list[Grid]:
    return list(map(Grid.of, segments.read(file)))


def _histograms(segments: Segments, grids: list[Grid], file: Location) -> list[Histogram]:
    return list(map(Histogram.of, segments.read(file), grids))


def _variances(segments: Segments, histograms: list[Histogram], file: Location) -> Floats:
    """Sum the metrics' variances, as [segments, 3, metrics]."""
    return np.array([np.square(each).sum(axis=2) for _, each in _influences(segments, histograms, read_table(file))])


def _covariances(segments: Segments, histograms: list[Histogram], rows: pa.Table) -> Floats:
    """Sum the metrics' covariances, as [segments, 3, metrics]."""
    found = _influences(segments, histograms, rows)
    return np.array(
        [np.apply_along_axis(group_covariance, 2, each, group_numbers(part[GROUP])) for part, each in found]
    )


def _influences(segments: Segments, histograms: list[Histogram], rows: pa.Table) -> Iterator[tuple[pa.Table, Floats]]:
    """Yield each segment's rows, with [3, metrics, rows]: their influence on each model and on the difference."""
    for at, (table, scores) in enumerate(segments.split(rows)):
        models = list(map(Histogram.influences, histograms[at * len(segments.models) :], scores))
        yield table, np.stack([models[0], models[-1], models[0] - models[-1]])
