"""Give each task its head: the weights that are its own, which it keeps while other tasks come, go and move."""

from collections.abc import Mapping, Sequence
from itertools import count

from daybreak.tasks.task import AnyTask, LabelSums


def with_heads(
    tasks: Sequence[AnyTask], sums: Mapping[str, LabelSums], parents: Sequence[AnyTask], alike: Mapping[str, str]
) -> tuple[AnyTask, ...]:
    """Fit tasks to their labels' `sums`, and to the tasks of the model that they continue from.

    A task takes over the head and the scale of the parent's task that is defined `alike`. One that is defined anew
    under its old name takes only the head. Any other gets a head that the parent does not have.
    """
    free = {each.name: each for each in parents}
    same = {
        task.name: free.pop(alike[task.name])
        for task in tasks
        if (before := free.get(alike.get(task.name, ""))) and _fits(before, task)
    }
    unused = (head for head in count(bool(parents)) if all(each.head != head for each in parents))

    def fitted(task: AnyTask) -> AnyTask:
        if (before := same.get(task.name)) and before.has_started:
            return task.model_copy(update=before.model_dump(include={"head", "scale"}))
        before = before or free.get(task.name)
        before = before if before and _fits(before, task) else None
        has_started = sums[task.name].total > 0 or bool(before and before.has_started)
        update = {"head": before.head if before else next(unused), "has_started": has_started}
        return task.scaled_to(sums[task.name]).model_copy(update=update)

    return tuple(map(fitted, tasks))


def first_logits(
    tasks: Sequence[AnyTask], sums: Mapping[str, LabelSums], parents: Sequence[AnyTask]
) -> dict[str, float]:
    """Find the logit that predicts the mean label, for each head that no parent has started."""
    started = {each.head for each in parents if each.has_started}
    return {
        task.name: task.logit_of(sums[task.name].mean / ((task.given and sums[task.given].mean) or 1))
        for task in tasks
        if task.head not in started and sums[task.name].total
    }


def _fits(before: AnyTask, task: AnyTask) -> bool:
    """Tell whether one's logit can stand for the other's."""
    return (before.kind, bool(before.given), before.is_slow) == (task.kind, bool(task.given), task.is_slow)
