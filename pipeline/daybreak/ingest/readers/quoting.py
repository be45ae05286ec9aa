"""Where quoted fields begin and end.

In the patterns, `|(?!)` never matches. It works around possessive repeats that lose their place before Python 3.11.5.
"""

import re

from daybreak.ingest.readers.layout import Layout


def record_pattern(layout: Layout) -> bytes:
    """One well-formed record. A quote inside a field, as in 5" disk, is plain text."""
    if not layout.quote:
        return rb"[^\n]*\n"
    quote, inside, field = layout.quote.encode(), _inside_a_field(layout), _quoted_field(layout)
    return rb"(?:[^%s\n]++|(?<!%s)%s|(?<=%s)%s|(?!))*+\n" % (quote, inside, field, inside, quote)


def without_spaces_before_quotes(data: bytes, layout: Layout) -> bytes:
    """In `a, "b"` Arrow would take the quotes for a part of the value."""
    quote, separator = layout.quote.encode(), layout.separator.encode()
    if not quote or separator == b" " or quote not in data or b" " + quote not in data:
        return data
    field = _quoted_field(layout)
    on_one_line = _quoted_field(layout, excluded=b"\n")
    return re.sub(rb"(?<!%s)(?:(%s)| +(%s))" % (_inside_a_field(layout), field, on_one_line), rb"\1\2", data)


def _inside_a_field(layout: Layout) -> bytes:
    return rb"[^%s\n]" % re.escape(layout.separator.encode()[-1:])


def _quoted_field(layout: Layout, excluded: bytes = b"") -> bytes:
    quote, separator = layout.quote.encode(), re.escape(layout.separator.encode())
    return rb"%s(?:[^%s]++|%s|(?!))*+%s(?= *(?:%s|\r*\n))" % (quote, quote + excluded, quote * 2, quote, separator)
