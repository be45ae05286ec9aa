"""What kind of feature a column makes, or why it makes none."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from daybreak.cli.init.sample import MOST, SampledColumn
from daybreak.ingest.readers.delimited import UNNAMED
from daybreak.rows.lists import list_lengths
from daybreak.rows.names import BAG_INDICES, BAG_VALUES
from daybreak.rows.vectors import commonest_length, count_lengths

Kind = Literal["numeric", "categorical", "multi_hot", "vectors"]

ENOUGH_ROWS = 20
"""With fewer, any column may happen to be constant or to have no repeats."""
MOST_CODES, VECTORS_SAMPLED = 32, 1000
_ENTITIES = {"user", "item", "ad", "product", "movie", "customer", "member", "device", "campaign", "advertiser"}
_ENTITIES |= {"site", "app", "publisher", "creative", "store", "seller", "author", "video", "article", "visitor"}
_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "code", "zip", "zipcode", "postcode", "sku", "hash", "tract", "area"}
_CATEGORY_WORDS = {"type", "category", "kind", "class", "group", "segment", "hour", "weekday", "month", "position"}
_CATEGORY_WORDS |= {"tab", "slot", "channel", "status", "mode", "platform", "scene", "source", "gender", "os"}
_MEASURES = {"count", "num", "n", "total", "price", "amount", "age", "score", "rate", "cost", "seconds", "days"}
_VECTOR_WORDS = {"vector", "vec", "embedding", "emb"}
_ROW_NAME = re.compile(r"((row|request|impression|event|log|record)_?)?(id|uuid|guid)|index|row|unnamed_?0?")


@dataclass(frozen=True)
class Choice:
    name: str
    kind: Kind | None
    """None leaves the column out."""
    why: str
    options: dict[str, str] = field(default_factory=dict)
    is_suspect: bool = False
    """It looks like an outcome, so the draft has it in a comment."""


def choose_kind(column: SampledColumn, others: Mapping[str, SampledColumn]) -> Choice:
    name, rows = column.name, len(column.raw)
    if not column.distinct and column.numbers is None:
        return Choice(name, None, "empty in every row")
    if rows >= ENOUGH_ROWS and len(np.unique(column.codes)) == 1 and not name.endswith(BAG_INDICES):
        return Choice(name, None, "the same in every row")
    if length := _vector_length(column):
        return Choice(name, "vectors", f"lists of {length:,} numbers")
    if column.is_list or column.share(r"^\[.*\]$|^\{[^:]*\}$") >= MOST or column.share("\x02"):
        return _list(column, others)
    if _is_row_id(column):
        return Choice(name, None, "a row id: no value comes twice, so there is nothing to learn")
    if column.numbers is not None:
        return _number(column)
    if _is_free_text(column):
        return Choice(name, None, "free text")
    if separator := _separator(column):
        return Choice(name, "multi_hot", f"lists such as {_example(column, separator)}", {"separator": separator})
    return Choice(name, "categorical", f"{column.distinct:,} different values")


def _vector_length(column: SampledColumn) -> int | None:
    """Tell a vector: nearly all rows have the same number of numbers, and those are not ids."""
    if column.name.endswith(BAG_VALUES) or column.numbers is not None:
        return None
    vectors, bad = replace(column, raw=column.raw.drop_null()[:VECTORS_SAMPLED]).read_as("vector")
    if not (counts := count_lengths(vectors)):
        return None
    length, numbers = commonest_length(counts), np.asarray(vectors.flatten())
    is_even = length > 1 and counts[length] >= MOST * (sum(counts.values()) + bad.sum())
    has_no_ids = (numbers != np.floor(numbers)).any() or (numbers < 0).mean() > 0.2
    return length if is_even and (has_no_ids or column.is_called(_VECTOR_WORDS)) else None


def _is_row_id(column: SampledColumn) -> bool:
    if column.name.startswith(UNNAMED) and column.distinct == len(column.raw):
        return True
    if column.distinct < MOST * len(column.raw):
        return False
    if _ROW_NAME.fullmatch("_".join(column.words)):
        return True
    if len(column.raw) < ENOUGH_ROWS or column.distinct < len(column.raw) or column.is_called(_ENTITIES | _MEASURES):
        return False  # in a small part of a large log, few users come twice
    if column.numbers is None:
        return column.share(r"[\s|;,]") < 0.1
    is_counter = bool((np.diff(column.numbers) == 1).mean() > 0.9)
    return column.share(r"^-?\d+$") == 1 and (is_counter or column.is_called(_ID_WORDS) or _has_long_digits(column))


def _number(column: SampledColumn) -> Choice:
    assert column.numbers is not None
    name, values = column.name, column.numbers[~np.isnan(column.numbers)]
    if column.fitting("boolean") is not None:
        return Choice(name, "numeric", "a flag")
    if (values != np.floor(values)).any():
        return Choice(name, "numeric", f"from {values.min():.4g} to {values.max():.4g}")
    last_word = set(column.words[-1:])
    if last_word & (_ID_WORDS | _ENTITIES | _CATEGORY_WORDS) and not {*column.words[:1]} & _MEASURES:
        return Choice(name, "categorical", f"integers, named like ids or codes; {column.distinct:,} different values")
    if not column.is_called(_MEASURES) and (_has_long_digits(column) or _is_numbering(values, column.distinct)):
        return Choice(name, "categorical", f"integers that look like ids; {column.distinct:,} different values")
    if not column.is_called(_MEASURES) and _is_code(values):
        return Choice(name, "categorical", f"integers that look like codes; {column.distinct:,} different values")
    return Choice(name, "numeric", f"integers from {values.min():.0f} to {values.max():.0f}")


def _has_long_digits(column: SampledColumn) -> bool:
    return column.share(r"^-?\d{9,}$") > 0.5 or column.share(r"^0\d+$") > 0.01


def _is_numbering(values: np.ndarray, distinct: int) -> bool:
    """Tell ids from counts.

    Ids use most numbers of their range. Counts crowd at its low end and thin out into a long tail.
    """
    low, span = values.min(), np.ptp(values) + 1
    return bool(low >= 0 and distinct > 100 and distinct > span / 2 and np.median(values) - low > span / 10)


def _is_code(values: np.ndarray) -> bool:
    """Tell a few codes from a small count, which rises to one peak and then thins out into a tail of rare values."""
    counts = np.unique(values, return_counts=True)[1]
    if len(counts) > min(MOST_CODES, len(values) / 10):
        return False
    peak = counts.argmax()
    slopes = (counts[peak:], counts[peak::-1])
    rises_again = any((np.diff(np.sqrt(slope)) > 2).any() for slope in slopes)  # the root of a count varies by 1/2
    return rises_again or bool(counts[-1] > counts[peak] / 50)


def _is_free_text(column: SampledColumn) -> bool:
    has_sentences = column.share(r"\pL+[,.!?:;]? \pL+[,.!?:;]? \pL+") > 0.5 and column.share(r"\|") < 0.1
    return has_sentences and column.distinct > max(len(column.present) / 2, 3) and not _separator(column)


def _separator(column: SampledColumn) -> str | None:
    """Find the separator of a list in text.

    Items come again in other company, and their number varies: "Paris, Texas" is one value.
    """
    for separator in "|;, ":
        if column.share(f"[{separator}]") < 0.05 or (separator == " " and column.share(r"(^| )\pL+( |$)") > 0.1):
            continue
        lists = pc.split_pattern(pc.unique(column.present), separator)
        items = pc.utf8_trim_whitespace(lists.flatten())
        is_phrase = pc.match_substring_regex(items, r"\S+ \S+ \S+").true_count > len(items) / 4
        recur = pc.count_distinct(items).as_py() < 0.9 * len(items)
        if not is_phrase and (separator == "|" or (recur and np.ptp(list_lengths(lists)) > 0)):
            return separator
    return None


def _list(column: SampledColumn, others: Mapping[str, SampledColumn]) -> Choice:
    name = column.name
    if name.endswith(BAG_VALUES) and name.removesuffix(BAG_VALUES) + BAG_INDICES in others:
        return Choice(name, None, "")
    if name.endswith(BAG_INDICES) and (bag := name.removesuffix(BAG_INDICES)) not in others and bag:
        return Choice(bag, "multi_hot", f"a sparse bag, stored as {name} and {bag}{BAG_VALUES}")
    lists, bad = column.read_as("list")
    items = lists.flatten()
    if bad.mean() > 1 - MOST or pc.match_substring_regex(items, r"^[\[{]").true_count:
        return Choice(name, None, "nested lists or objects")
    if pc.match_substring_regex(items, r"^-?\d*\.\d+([eE][+-]?\d+)?$").true_count > len(items) / 2:
        return Choice(
            name, None, "lists of fractions, of several lengths; they can be the weights of a multi_hot feature"
        )
    return Choice(name, "multi_hot", f"lists of up to {list_lengths(lists).max():,} items")


def _example(column: SampledColumn, separator: str) -> str:
    return f"{column.present.filter(pc.match_substring(column.present, separator))[0].as_py()!r:.40}"
