"""A text file's encoding, quoting and header are decided from its rows, wherever in it they first show."""

import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import column, convert, reasons

HEADER = "user,price,click\n"
PLAIN = f"{'x' * 1000},1,0\n" * 200
"""Longer than what is read of a file's start."""
EARLY_OR_LATE = pytest.mark.parametrize("before", ["", PLAIN], ids=["early", "late"])


@EARLY_OR_LATE
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_accents_are_read_in_the_files_encoding(tmp_path, before, encoding):
    clean = convert(tmp_path, f"{HEADER}{before}café,1,1\n„Gruß“ für 5 €,1,1\n".encode(encoding))

    assert column(clean, "user")[-2:] == ["café", "„Gruß“ für 5 €"]


@EARLY_OR_LATE
def test_damaged_rows_cost_themselves_even_where_they_come_first_and_are_more(tmp_path, before):
    clean = convert(tmp_path, (HEADER + before).encode() + b"t\xe9\xe9,1,0\n" * 3 + "café,1,1\n".encode())

    assert (column(clean, "user")[-1], clean.manifest.rows.rejected) == ("café", 3)


def test_a_file_that_starts_as_latin_1_and_goes_on_as_utf_8_needs_its_encoding(tmp_path):
    content = HEADER.encode() + b"t\xe9,1,0\n" + f"{PLAIN}café,1,1\n".encode()

    with pytest.raises(PermanentError, match=r"source\.encoding"):
        convert(tmp_path, content)
    assert column(convert(tmp_path, source={"encoding": "utf-8"}), "user")[-1] == "café"


@EARLY_OR_LATE
@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ([r'"30\""', r'"a,\\b"', r"C:\new", r"\N"], ['30"', r"a,\b", r"C:\new", None]),
        ([r'"C:\new\"', r'"{""a"":""\""""}"'], ["C:\\new\\", r'{"a":"\""}']),
        ([r"a\,b", r"c\\d", r"\\N", "e\\\nf"], ["a,b", r"c\d", None, "e\nf"]),
        (['"tall', "round", '30"', '"slow'], ['"tall', "round", '30"', '"slow']),
        (['"red mug"', "rug", "fan", '"slow'], ['"red mug"', "rug", "fan", '"slow']),
        (['"well, yes, no\nmaybe"'], ["well, yes, no\nmaybe"]),
    ],
    ids=["Spark", "doubled", "Snowflake", "unquoted", "phrases", "prose"],
)
def test_quotes_and_backslashes_mean_what_the_rows_show(tmp_path, before, fields, values):
    clean = convert(tmp_path, HEADER + before + "".join(f"{field},1,1\n" for field in fields))

    assert column(clean, "user")[-len(values) :] == values
    assert not clean.manifest.rows.rejected


def test_quotes_that_may_enclose_whole_rows_are_refused_until_a_key_says(tmp_path):
    content = (HEADER + '"red mug",1,1\n' * 3 + '"tall,1,1\n30",1,1\n').replace(",", "\t")

    with pytest.raises(PermanentError, match=r"line 5.*source\.quote.*source\.escape"):
        convert(tmp_path, content)
    assert convert(tmp_path, source={"quote": "none"}).manifest.rows.kept == 5
    assert convert(tmp_path, source={"escape": "doubled"}).manifest.rows.kept == 4


@pytest.mark.parametrize("source", [{}, {"columns": ["user", "price", "click"]}])
def test_rows_above_the_header_are_read_and_a_cut_one_is_counted(tmp_path, source):
    clean = convert(tmp_path, "1,0\n" + "a,,1\n" * 50 + HEADER + "b,2,0\n", source=source)

    assert column(clean, "user") == ["a"] * 50 + ["b"]
    assert list(reasons(clean)) == [1]


def test_a_header_far_down_is_found_and_the_manifest_has_the_dialect(tmp_path):
    clean = convert(tmp_path, ("é,1,1\n" * 500 + HEADER).replace(",", ";").encode("cp1252"))

    assert clean.manifest.rows.kept == 500
    assert clean.manifest.sources[0].dialect == {
        "format": "delimited",
        "encoding": "cp1252",
        "separator": ";",
        "quote": '"',
        "header_line": 501,
    }


def test_a_w3c_log_may_repeat_its_directives_but_not_change_its_fields(tmp_path):
    content = "#Version: 1.0\n#Fields: user price click\n- 1 1\n"

    assert column(convert(tmp_path, content * 2), "user") == [None, None]
    with pytest.raises(PermanentError, match="#Fields lines that differ"):
        convert(tmp_path, content + content.replace("user price", "price user"))


@pytest.mark.parametrize(
    ("content", "users"),
    [("a\\\nb|1|1\nc|2|0\n", ["a\nb", "c"]), ('[\\\n"a"\\,\\\n"b"],1,1\nc,2,0\n', ['[\n"a",\n"b"]', "c"])],
    ids=["redshift", "snowflake"],
)
def test_an_escaped_line_break_does_not_cut_its_row_in_two(tmp_path, content, users):
    assert column(convert(tmp_path, content, source={"columns": ["user", "price", "click"]}), "user") == users
