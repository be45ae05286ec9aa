"""Choose the label."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from daybreak.cli.init.sample import SampledColumn
from daybreak.errors import PermanentError
from daybreak.rows.expressions import Expression, quoted
from daybreak.rows.metadata import Mask, to_mask
from daybreak.rows.names import describe_columns, resolve

OUTCOMES = ["label", "target", "click", "clicked", "clicks", "response", "y", "reward", "conversion", "converted"]
OUTCOMES += ["purchase", "purchased", "bought", "liked", "outcome", "rating", "stars"]
"""Names of labels, the likeliest first."""


@dataclass(frozen=True)
class Label:
    column: SampledColumn
    expression: str
    positives: Mask
    why: str


def choose_label(columns: Sequence[SampledColumn], asked: str | None, origin: object) -> Label:
    names = [column.name for column in columns]
    if asked:
        if not (name := resolve(asked, names)):
            raise PermanentError(f"{origin} has no column {asked!r}; {describe_columns(asked, names)} Correct --label.")
        return _label(columns[names.index(name)], "as given by --label")
    flags = [column for column in columns if column.distinct > 1 and column.fitting("boolean") is not None]
    named = [column for column in columns if column.is_called(set(OUTCOMES))]
    if flags_named := [column for column in named if column in flags]:
        return _label(min(flags_named, key=_rank), "chosen by its name; --label chooses another")
    if exact := [column for column in named if column.name.lower() in OUTCOMES and 1 <= column.distinct <= 100]:
        return _label(min(exact, key=_rank), "chosen by its name; --label chooses another")
    complete = [column for column in flags if not column.text.null_count]
    if len(complete) == 1:
        return _label(complete[0], "the only column of 0 and 1 with no gaps; --label chooses another")
    if columns[0] in complete and columns[0].name == "c1":
        return _label(columns[0], "the first column, which holds 0 and 1; --label chooses another")
    choices = ", ".join(f"{name:.40}" for name in ([column.name for column in complete] or names)[:30])
    raise PermanentError(f"Cannot tell which column of {origin} is the label. Choose with --label from: {choices}.")


def _rank(column: SampledColumn) -> tuple[int, int]:
    """Rank a column as the label. `is_click` comes before `ever_clicked_before`, and `label` before `click`."""
    words = [word for word in column.words if word not in ("is", "has", "was")]
    return len(words), min(OUTCOMES.index(word) for word in words if word in OUTCOMES)


def _label(column: SampledColumn, why: str) -> Label:
    if (flags := column.fitting("boolean")) is not None and not (~to_mask(flags.is_valid()) & _is_number(column)).any():
        return Label(column, column.name, to_mask(flags), why)
    if (numbers := column.numbers) is not None and column.distinct > 1:
        threshold = _threshold(numbers[~np.isnan(numbers)])
        why += ". It is not 0 or 1, so check this threshold"
        return Label(column, f"{_in_sql(column.name)} > {threshold:.15g}", numbers > threshold, why)
    counts = sorted(pc.value_counts(column.present).to_pylist(), key=lambda count: count["counts"])
    values = [count["values"] for count in counts]
    outcomes = [value for value in values if value.lower() in OUTCOMES]
    if column.is_list or not (len(values) == 2 or outcomes):
        raise PermanentError(
            f"{column.name} has {len(values):,} different values, and none is plainly the positive one. Choose another "
            "column with --label, and edit the config afterwards: label takes SQL such as \"event = 'click'\"."
        )
    positive = (outcomes or values)[0]
    literal = positive.replace("\\", "\\\\").replace("'", "\\'").replace("${", "$\\u007b")  # Spark expands ${...}
    why += ". It holds words, so check that this is the positive one"
    return Label(column, f"{_in_sql(column.name)} = '{literal}'", to_mask(pc.equal(column.text, positive)), why)


def _in_sql(name: str) -> str:
    with suppress(PermanentError):  # a keyword
        if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and Expression("label", f"{name} > 0").references([]):
            return name
    return quoted(name)


def _is_number(column: SampledColumn) -> Mask:
    return np.zeros(len(column.raw), np.bool_) if column.numbers is None else ~np.isnan(column.numbers)


def _threshold(numbers: np.ndarray) -> float:
    """Choose the cut above which a number is positive.

    Zero for counts and for -1 and 1; for ratings, the cut that comes nearest to halving the rows.
    """
    if numbers.min() < 0 < numbers.max() or (numbers == 0).mean() > 0.5:
        return 0
    values, counts = np.unique(numbers, return_counts=True)
    return float(values[np.argmin(np.abs(np.cumsum(counts)[:-1] / len(numbers) - 0.5))]) if len(values) > 1 else 0
