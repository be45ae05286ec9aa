"""derive, filter, and a label or weight in Spark SQL."""

import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.manifest import RowCounts
from tests.ingest.converting import CSV, column, convert, kept, reasons

pytestmark = pytest.mark.slow


def test_rows_are_derived_then_filtered_then_labelled(tmp_path, cluster):
    log = (
        "user,Price,kind,rating\nann,150,VIEW,5\nbob,20,BUY,1\ncy,abc,VIEW,4\ndee,30,VIEW,2\neve,40,VIEW,\nfay,50,,5\n"
    )
    source = {"derive": {"price": "price / 100", "doubled": "price * 2"}, "filter": "kind = 'VIEW' and doubled > 0"}

    clean = convert(tmp_path, log, cluster=cluster, source=source, label="rating > 3", weight="rating / 2")

    assert clean.manifest.rows == RowCounts(read=6, kept=2, rejected=2, filtered=2)
    assert [(row["user"], row["price"], row["doubled"]) for row in kept(clean)] == [("ann", 1.5, 3), ("dee", 0.3, 0.6)]
    assert (column(clean, "__label"), column(clean, "__weight")) == ([1, 0], [2.5, 1])
    assert "'abc'" in reasons(clean)[4]
    assert "label is missing" in reasons(clean)[6]


def test_a_row_on_which_sql_fails_is_rejected_and_a_null_is_no_failure(tmp_path, cluster):
    log = "user,price,shown,click\n7,6,2,1\n8,6,0,1\nann,6,3,0\n9,6,,0\n"
    source = {"derive": {"rate": "price / shown -- per view"}, "filter": "cast(user as int) between 0 and 9"}

    clean = convert(tmp_path, log, cluster=cluster, source=source)

    assert column(clean, "rate") == [3, None]
    assert reasons(clean) == {
        3: 'source.derive.rate fails on {"price":6.0,"shown":0.0}',
        4: 'source.filter fails on {"user":"ann"}',
    }


def test_sql_compares_numbers_as_numbers_and_keeps_ids_exact(tmp_path, cluster):
    log = "user,price,shown,seen,code,click\n9007199254740993,1,10,9,007,1\n18446744073709551615,2,9,10,7,0\n"
    derive = {"more": "shown > seen", "tagged": "concat(code, '-', user)"}

    clean = convert(tmp_path, log, cluster=cluster, source={"derive": derive})

    assert column(clean, "more") == [True, False]
    assert column(clean, "tagged") == ["007-9007199254740993", "7-18446744073709551615"]


def test_sql_reads_nested_fields_lists_and_local_times(tmp_path, cluster):
    log = '{"device": {"os": "ios"}, "tags": ["a", "b"], "ts": "2026-03-01T10:00:00Z", "click": true}\n'
    derive = {"os": "upper(device.os)", "count": "size(tags)", "hour": "hour(ts)", "first": "slice(tags, 1, 1)"}
    features = {"numeric": ["count"], "categorical": ["os", "hour"], "multi_hot": ["first"]}

    source = {"derive": derive, "timestamp": "ts"}
    (row,) = kept(convert(tmp_path, log, cluster=cluster, source=source, features=features, timezone="Asia/Tokyo"))

    assert (row["os"], row["count"], row["hour"], row["first"]) == ("IOS", 2, "19", ["a"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"derive": {"x": "no_such_function(price)"}}, r"source\.derive\.x.*no_such_function"),
        ({"derive": {"x": "cast(user as int)"}}, r'No row passes.*source\.derive\.x fails on {"user":"ann"}'),
        ({"filter": "if(price < 2, true, raise_error('too dear'))"}, "source.filter.*too dear"),
        ({"filter": "price + 1"}, "source.filter must be true or false"),
    ],
)
def test_faulty_sql_is_blamed_on_its_key(tmp_path, cluster, source, message):
    with pytest.raises(PermanentError, match=message):
        convert(tmp_path, CSV, cluster=cluster, source=source)
