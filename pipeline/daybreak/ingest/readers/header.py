"""Find a delimited file's separator and header among its first lines."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from daybreak.config.source import ReaderConfig
from daybreak.rows.limits import MAX_RECORD_BYTES
from daybreak.rows.names import fold

SEPARATORS = (",", "\t", ";", "|")
RECORDS_EXAMINED = 100
STAND_IN = "\x1f"
"""Replaces a separator of several bytes, as the parsers take only one."""


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    skip_lines: int
    evidence: tuple[int, bool, int, int]
    """The more, the likelier that this is the separator."""


def find_header(text: str, config: ReaderConfig, expected: Collection[str]) -> Header:
    """`expected` holds the names that the config uses. The line with most of them is the header."""
    separators = [config.separator] if config.separator else ["\t"] if config.format == "tsv" else SEPARATORS
    folded = {fold(name) for name in config.columns or expected}
    return max((_header(text, separator, config, folded) for separator in separators), key=lambda found: found.evidence)


def _header(text: str, separator: str, config: ReaderConfig, expected: set[str]) -> Header:
    records = _records(text, separator, config.quote) or [([""], 0)]
    widths = Counter(len(fields) for fields, _ in records)
    width, agreeing = max(widths.items(), key=lambda item: (item[1], item[0]))
    named = [len({fold(field) for field in fields} & expected) for fields, _ in records]
    best = named.index(max(named))
    if config.columns:
        # A file that has these very names as a header, against the config, is read by its header.
        has_header = named[best] == len(expected) == len(records[best][0])
        names, skip = records[best] if has_header else (list(config.columns), 0)
        return Header(separator, names, skip, (widths[len(names)], width > 1, agreeing, width))
    if not named[best]:
        best = next((at for at, (fields, _) in enumerate(records) if _fills(fields, width)), 0)
    names, skip = records[best]
    return Header(separator, names, skip, (named[best], width > 1, agreeing, width))


def _fills(fields: list[str], width: int) -> bool:
    """A title has fewer fields than the rows, or is padded with empty ones."""
    return len(fields) == width and sum(map(bool, fields)) > width / 2


def _records(text: str, separator: str, quote: str) -> list[tuple[list[str], int]]:
    """The first records that are not blank, each with the line on which it ends."""
    if len(separator.encode()) > 1:
        text, separator = text.replace(separator, STAND_IN), STAND_IN
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    reader = csv.reader(
        io.StringIO(text.replace("\r", " "), newline="\n"),
        delimiter=separator,
        skipinitialspace=separator != " ",
        quotechar=None if quote == "none" else quote,
        quoting=csv.QUOTE_NONE if quote == "none" else csv.QUOTE_MINIMAL,
    )
    stripped = (([field.strip() for field in fields], reader.line_num) for fields in reader)
    return list(islice((record for record in stripped if any(record[0])), RECORDS_EXAMINED))
