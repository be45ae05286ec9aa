"""Every row is kept, or rejected with its file, line and reason."""

import pytest

from daybreak.ingest.manifest import RowCounts
from tests.ingest.converting import column, convert, reasons, rejected

FAULTY = "user,price,click,note\na,1,1,x\nb,2,0\nc,3,0,x\nd,4,1,x,y\ne,abc,0,x\nf,6,0,x\n"


def test_short_long_and_unreadable_rows_are_rejected_with_reasons(tmp_path):
    clean = convert(tmp_path, FAULTY)

    assert clean.manifest.rows == RowCounts(read=6, kept=3, rejected=3)
    assert reasons(clean) == {
        3: "it has 3 fields where 4 are expected",
        5: "it has 5 fields where 4 are expected",
        6: "price is 'abc', not a finite number",
    }
    assert {row["file"] for row in rejected(clean)} == {str(tmp_path / "log")}
    assert rejected(clean)[0]["row"] == "b,2,0"
    assert clean.manifest.rejected_examples[0].startswith(f"{tmp_path}/log, line 3: ")


def test_a_row_of_the_wrong_width_is_rejected_whatever_columns_are_used(tmp_path):
    assert set(reasons(convert(tmp_path, FAULTY, features={"categorical": ["user"]}))) == {3, 5}


def test_odd_numbers_are_missing_or_rejected_and_counted(tmp_path):
    prices = ["1", "", "N/A", "NaN", "1e400", "inf", "#DIV/0!", "$5", "(3)", "0x10", "1_000", "1.2.3", "-2e3"]

    clean = convert(tmp_path, "user,price,click\n" + "".join(f"a,{price},1\n" for price in prices))

    assert column(clean, "price") == [1, None, None, None, -2000]
    assert clean.manifest.missing == {"price": 3}
    assert clean.manifest.rows.rejected == 8


def test_a_label_or_weight_out_of_range_rejects_its_row(tmp_path):
    log = "user,price,click,w\na,1,1,0.5\nb,1,2,1\nc,1,,1\nd,1,-1,1\ne,1,0,-1\nf,1,0,\ng,1,no,0\n"

    clean = convert(tmp_path, log, weight="w")

    assert (column(clean, "__label"), column(clean, "__weight")) == ([1, 0], [0.5, 0])
    assert [reason.partition(",")[0] for reason in reasons(clean).values()] == [
        *("the label is '2'", "the label is missing", "the label is '-1'"),
        *("the weight is -1.0", "the weight is missing"),
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_lines_are_counted_past_titles_blank_rows_and_quoted_newlines(tmp_path, newline):
    log = 'Title\n\nuser,price,click\n"a\nb\n",1,1\n\n"c\nd",1\ne,x,0\nf,1,0\n'.replace("\n", newline)

    clean = convert(tmp_path, log)

    assert set(reasons(clean)) == {8, 10}
    assert (column(clean, "user"), column(clean, "__line")) == (["a\nb\n", "f"], [4, 11])


def test_a_stray_quote_costs_one_row(tmp_path):
    log = 'user,price,click\n"a,1,1\nb,2,0\n5" disk,3,0\n"c ""d""",4,1\n'

    clean = convert(tmp_path, log)

    assert column(clean, "user") == ["b", '5" disk', 'c "d"']
    assert "quote: none" in reasons(clean)[2]


def test_a_damaged_character_costs_one_row_even_inside_quotes(tmp_path):
    log = 'usér,price,click\né,1,1\n"one\ntw'.encode() + b'\xff",2,0\n' + 'ü,3,0\n"x",4,0\n'.encode()

    clean = convert(tmp_path, log, features={"categorical": ["usér"]})

    assert column(clean, "usér") == ["é", "ü", "x"]
    assert list(reasons(clean)) == [3]


def test_a_repeated_header_and_a_total_are_not_taken_for_rows(tmp_path):
    clean = convert(tmp_path, "user,price,click\na,1,1\nuser,price,click\nb,2,1\nTotal,3,2\n")

    assert column(clean, "user") == ["a", "b"]
