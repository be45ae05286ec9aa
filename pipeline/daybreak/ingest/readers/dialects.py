"""Decide a delimited file's dialect: its separator, its header and how it quotes.

In the patterns, `|(?!)` never matches. It works around possessive repeats that lose their place before Python 3.11.5.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from daybreak.config.source import ReaderConfig
from daybreak.ingest.readers.layout import Layout
from daybreak.rows.limits import MAX_RECORD_BYTES
from daybreak.rows.names import fold

HIVE_SEPARATOR = "\x01"
SEPARATORS = (",", "\t", ";", "|", HIVE_SEPARATOR)
STAND_IN = "\x1f"
"""Replaces a separator of several bytes, as the parsers take only one."""
BACKSLASH = "\\"
FIELDS_DIRECTIVE = r"(?im)^#fields[:\s]\s*(.*)"
_RECORDS_EXAMINED = 100
_BYTES_EXAMINED = 1 << 16


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    line: int = 0
    """On which it ends; 0 where the names come from elsewhere."""
    is_below_rows: bool = False
    directive: str = ""
    evidence: tuple[int, bool, int, int] = (0, False, 0, 0)
    """The more, the likelier that this is the separator."""


class _Record(NamedTuple):
    fields: list[str]
    last_line: int


def find_header(text: str, config: ReaderConfig, expected: Collection[str]) -> Header:
    """Find the separator and the names. The line with most of the `expected` names is the header."""
    directives = re.match(r"(?:#.*\n)*", text)
    if directives and (fields := re.search(FIELDS_DIRECTIVE, directives[0])):
        separator = config.separator or ("\t" if "\t" in text[directives.end() :].partition("\n")[0] else " ")
        return Header(separator, list(config.columns or fields[1].split()), directive=fields[1].strip())
    separators = [config.separator] if config.separator else ["\t"] if config.format == "tsv" else SEPARATORS
    folded = {fold(name) for name in config.columns or expected}
    found = max((_header(text, each, config, folded) for each in separators), key=lambda header: header.evidence)
    if folded and not config.columns and not found.evidence[0]:  # it may lie further down
        further = _header(text, found.separator, config, folded, most_records=None)
        return further if further.evidence[0] > 1 else found
    return found


def _header(
    text: str, separator: str, config: ReaderConfig, expected: set[str], most_records: int | None = _RECORDS_EXAMINED
) -> Header:
    records = _records(text, separator, config.quote, most_records) or [_Record([""], 0)]
    widths = Counter(len(record.fields) for record in records)
    width, agreeing = max(widths.items(), key=lambda item: (item[1], item[0]))
    named = [len({fold(field) for field in record.fields} & expected) for record in records]
    best = named.index(max(named))
    evidence = (widths[len(config.columns)] if config.columns else named[best], width > 1, agreeing, width)
    # A file that has the config's `columns` as a header, though it should have none, is read by its header.
    if config.columns and not named[best] == len(expected) == len(records[best].fields):
        return Header(separator, list(config.columns), evidence=evidence)
    if not named[best]:
        best = next((at for at, record in enumerate(records) if _fills(record.fields, width)), 0)
    names, line = records[best]
    is_below_rows = any(_is_row(record.fields, len(names)) for record in records[:best])
    return Header(separator, names, line, is_below_rows, evidence=evidence)


def _fills(fields: list[str], width: int) -> bool:
    """Tell whether a record fills a row. A title has fewer fields than the rows, or is padded with empty ones."""
    return len(fields) == width and sum(map(bool, fields)) > width / 2


def _is_row(fields: list[str], width: int) -> bool:
    """Tell a row from a title. However sparse, a row has a label or some other number in a field of its own."""
    has_value = any(re.fullmatch(r"(?i)[-+]?[\d.,]+|true|false|yes|no|[tfyn]", field) for field in fields)
    return (len(fields) == width and has_value) or (width > 2 and _fills(fields, width))


def _records(text: str, separator: str, quote: str, most: int | None) -> list[_Record]:
    """Parse the first records that are not blank."""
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
    stripped = (_Record([field.strip() for field in fields], reader.line_num) for fields in reader)
    return list(islice((record for record in stripped if any(record.fields)), most))


def with_quoting(layout: Layout, data: bytes, more: bytes = b"") -> Layout:
    """Settle what is still open of how a file quotes, from the rows around the first sign of it in `data`.

    The dialect that leaves the fewest lines out of whole rows wins, and among equals the usual one: doubled quotes.
    """
    quote, separator = layout.quote.encode(), layout.separator.encode()
    if layout.escape or not quote:
        return layout
    signs = (b"\\" + quote, b"\\" + separator, quote, b"\\\n") if b"\\" in data else (quote,)
    if (first := next((at for sign in signs if (at := data.find(sign)) >= 0), None)) is None:
        return layout
    start = data.rfind(b"\n", 0, first) + 1
    while data.endswith(b"\\\n", 0, start):  # the row may have begun above an escaped line break
        start = data.rfind(b"\n", 0, start - 1) + 1
    sample = (data[start : first + _BYTES_EXAMINED] + more[:_BYTES_EXAMINED])[: first - start + _BYTES_EXAMINED]
    sample = sample[: sample.rfind(b"\n") + 1].replace(b"\r", b"").replace(separator, STAND_IN.encode())
    quoted = max((layout, replace(layout, escape=BACKSLASH)), key=lambda each: _fit(each, sample))
    bare = max(
        (replace(layout, quote="", escape=each) for each in ("", BACKSLASH)), key=lambda each: _fit(each, sample)
    )
    bare_fit, quoted_fit = _fit(bare, sample), _fit(quoted, sample)
    if quote not in sample and bare.escape and quoted_fit.misfits < bare_fit.misfits == 0:
        return bare
    # Fields in quotes speak against bare ones if they are usual or have doubled quotes. A few may be search phrases.
    enclosed = re.findall(rb"(?<![^\x1f\n]) *%s[^\x1f\n]*%s *(?=[\x1f\n])" % (quote, quote), sample)
    against = len(enclosed) if len(enclosed) >= bare_fit.rows / 2 else sum(quote * 2 in field for field in enclosed)
    if separator == b",":  # prose of two lines may have just the commas of two rows
        against += len(re.findall(rb"(?<![^\x1f\n])%s[^%s\n]*\n[^%s\n]*%s(?=[\x1f\n])" % ((quote,) * 4), sample))
    is_bare = bare_fit > quoted_fit and bare_fit.rows > max(quoted_fit.rows + against, -4 * bare_fit.misfits)
    return bare if is_bare else quoted


class _Fit(NamedTuple):
    misfits: int
    """The lines that are part of no whole row, negated so that more is better."""
    rows: int


def _fit(layout: Layout, sample: bytes) -> _Fit:
    field = rb"(?:[^\x1f\n\\]|\\.)*" if layout.escape and not layout.quote else rb"[^\x1f\n]*"
    if layout.quote:
        field = rb"(?: *%s *|(?! *%s)%s)" % (_quoted(layout), layout.quote.encode(), field)
    rest, rows = re.subn(rb"(?ms)^%s(?:\x1f%s){%d}\n" % (field, field, len(layout.columns) - 1), b"", sample)
    return _Fit(-sum(1 for line in rest.split(b"\n") if line.strip()), rows)


def record_pattern(layout: Layout) -> bytes:
    """Match one well-formed record. A quote inside a field, as in 5" disk, is plain text."""
    if not layout.quote:
        return rb"(?:[^\\\n]++|\\[\s\S]|(?!))*+\n" if layout.escape == BACKSLASH else rb"[^\n]*\n"
    quote, inside = layout.quote.encode(), _inside_a_field(layout)
    return rb"(?:[^%s\n]++|(?<!%s)%s|(?<=%s)%s|(?!))*+\n" % (quote, inside, _quoted_field(layout), inside, quote)


def for_arrow(data: bytes, layout: Layout) -> bytes:
    """Respell what Arrow would misread: spaces before quotes, and backslashes, of which some escape nothing."""
    quote, separator = layout.quote.encode(), layout.separator.encode()
    escaped, opens = rb"\\([\\\"'\n%s])" % re.escape(separator[:1]), rb"(?<!%s)" % _inside_a_field(layout)
    if not quote:
        return re.sub(rb"(%s)|(\\)" % escaped, rb"\1\3\3", data) if layout.escape == BACKSLASH else data
    if separator != b" " and quote in data and b" " + quote in data:
        on_one_line = _quoted_field(layout, excluded=b"\n")
        data = re.sub(rb"%s(?:(%s)| +(%s))" % (opens, _quoted_field(layout), on_one_line), rb"\1\2", data)

    def doubled(field: re.Match[bytes]) -> bytes:
        return re.sub(escaped, lambda found: quote * 2 if found[1] == quote else found[1], field[0])

    return re.sub(opens + _quoted_field(layout), doubled, data) if layout.escape == BACKSLASH else data


def _inside_a_field(layout: Layout) -> bytes:
    return rb"[^%s\n]" % re.escape(layout.separator.encode()[-1:])


def _quoted_field(layout: Layout, excluded: bytes = b"") -> bytes:
    return rb"%s(?= *(?:%s|\r*\n))" % (_quoted(layout, excluded), re.escape(layout.separator.encode()))


def _quoted(layout: Layout, excluded: bytes = b"") -> bytes:
    quote = layout.quote.encode()
    special, escaped = (quote + rb"\\", rb"\\[\s\S]") if layout.escape == BACKSLASH else (quote, quote * 2)
    return rb"%s(?:[^%s]++|%s|(?!))*+%s" % (quote, special + excluded, escaped, quote)
