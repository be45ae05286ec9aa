"""A file as any exporter saves it gives the rows of a clean one."""

import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import NoCluster, column, convert, kept, reasons

CLEAN = 'user,price,click\nZoë,1234.5,1\n"Roy, Jr",2,0\nann,,0\n'
ROWS = [("Zoë", 1234.5, 1), ("Roy, Jr", 2, 0), ("ann", None, 0)]
SAVED_AS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "latin-1": CLEAN.encode("latin-1"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "dos end mark": CLEAN + "\x1a",
    "excel's unicode text": "user\tprice\tclick\r\nZoë\t1234.5\t1\r\nRoy, Jr\t2\t0\r\nann\t\t0\r\n".encode("utf-16"),
    "pipes": "user|price|click\nZoë|1234.5|1\nRoy, Jr|2|0\nann||0\n",
    "decimal commas": "sep=;\nuser;price;click\nZoë;1.234,5;1\nRoy, Jr;2;0\nann;;0\n",
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "header case and spacing": CLEAN.replace("user,price,click", " User ,PRICE,Click"),
    "title": "Clicks, by user\nExported on 1 March\n\n" + CLEAN,
    "padded title": "Clicks,,\n,,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "all quoted": '"user","price","click"\n"Zoë","1234.5","1"\n"Roy, Jr","2","0"\n"ann","","0"\n',
    "spaces after commas": 'user, price, click\nZoë, 1234.5, 1\n"Roy, Jr", 2, 0\nann, , 0\n',
    "spaces before quotes": 'click, "user", price\n1, "Zoë", 1234.5\n0, "Roy, Jr" , 2\n0,  "ann", \n',
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "true and false": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n"),
    "labels as floats": CLEAN.replace(",1\n", ",1.0\n").replace(",0\n", ",0.0\n"),
    "labels with decimal commas": "user;price;click\nZoë;1234,5;1,0\nRoy, Jr;2;0,0\nann;;0,0\n",
    "nul in another column": 'user,price,click,note\nZoë,1234.5,1,a\0b\n"Roy, Jr",2,0,\nann,,0,\n',
    **{f"null as {null}": CLEAN.replace("ann,", f"ann,{null}") for null in ("NULL", "\\N", "N/A", "NaN", "None", "-")},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_an_exported_file_gives_the_rows_of_a_clean_one(tmp_path, form):
    clean = convert(tmp_path, SAVED_AS[form])

    assert [(row["user"], row["price"], row["click"]) for row in kept(clean)] == ROWS
    assert clean.manifest.rows.read == 3


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("Zoë::1.5::1\n", {"separator": "::", "columns": ["user", "price", "click"]}),
        ("Zoë\x011.5\x011\n", {"separator": "\x01", "columns": ["user", "price", "click"]}),
        ("Zoë 1.5 1\n", {"separator": " ", "columns": ["user", "price", "click"]}),
        ("price,user,click\n1.5,Zoë,1\n", {"columns": ["user", "price", "click"]}),
        ("user,price,click\n'Zoë',1.5,1\n", {"quote": "'"}),
        ("user,price,click\nZoë,1.5,1\n".encode("cp850"), {"encoding": "cp850"}),
        ('user,price,click\nZoë,"1,500",1\n', {"decimal": ","}),
    ],
)
def test_reader_keys_settle_what_cannot_be_found(tmp_path, content, keys):
    assert kept(convert(tmp_path, content, source=keys)) == [{"user": "Zoë", "price": 1.5, "click": 1}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('user,price,click\na,"1,234",1\n', "price has '1,234'.*source.decimal"),
        ("user;price;click\na;1.234;1\n", "price has '1.234'.*source.decimal"),
        ("user,price,price,click\na,1,2,1\n", "two columns named 'price'"),
        ("user,Price,PRICE,click\na,1,2,1\n", "two columns named 'price'"),
        ("user,price,click\n9.0072E+15,1,1\n", "spreadsheet has rounded.*source.types"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_remedy(tmp_path, content, message):
    with pytest.raises(PermanentError, match=message):
        convert(tmp_path, content, cluster=NoCluster())


def test_ids_stay_distinct_and_unchanged(tmp_path):
    ids = ["9007199254740992", "9007199254740993", "18446744073709551615", "007", "7", "é", "e\u0301", "NA", "1e5"]

    clean = convert(tmp_path, "user,price,click\n" + "".join(f"{user},1,1\n" for user in ["", *ids]))

    assert column(clean, "user") == [None, *ids]


def test_null_values_replace_the_usual_spellings(tmp_path):
    clean = convert(tmp_path, "user,price,click\nnull,-1,1\n-1,NULL,0\n", source={"null_values": [-1]})

    assert kept(clean) == [{"user": "null", "price": None, "click": 1}]
    assert "'NULL'" in reasons(clean)[3]
