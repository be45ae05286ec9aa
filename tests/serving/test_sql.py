from datetime import UTC, datetime

import pyarrow as pa
import pytest

from daybreak.rows.expressions import Expression
from daybreak.serving.sql import SqlEngine, SqlError, translate

ZONE, FAILS = "Asia/Shanghai", "fails"
ROWS = pa.table(
    {
        "x": [2.7, 0.0, None],
        "n": [-7, 0, None],
        "s": ["12", "1.5", None],
        "device.os": ["a,b", "", None],
        "t": pa.array([datetime(2022, 4, 25, 20, tzinfo=UTC), 0, None], pa.timestamp("us", "UTC")),
        "tags": [["a", "b"], [], None],
    }
)
CASES = {
    "cast(x as int)": [2, 0, None],
    "cast(-x as int)": [-2, 0, None],
    "cast(s as int)": [12, FAILS, None],
    "try_cast(s as int)": [12, None, None],
    "cast(t as bigint)": [1650916800, 0, None],
    "unix_timestamp(t)": [1650916800, 0, None],
    "27 / x": [10.0, FAILS, None],
    "10 % n": [3, FAILS, None],
    "try_divide(27, x)": [10.0, None, None],
    "pmod(n, 3) * 2": [4, 0, None],
    "nvl(ln(x * 0), 5)": [5.0, 5.0, 5.0],
    "log10(x * 100 / 2.7)": [2.0, None, None],
    "log1p(n)": [None, 0.0, None],
    "s > 5": [True, FAILS, None],
    "s * 2.0": [24.0, 3.0, None],
    "hour(t)": [4, 8, None],
    "weekday(t)": [1, 3, None],
    "dayofweek(t)": [3, 5, None],
    "hour(from_unixtime(n))": [7, 8, None],
    "hour(timestamp_millis(n))": [7, 8, None],
    "concat(device.os, '_', n)": ["a,b_-7", "_0", None],
    "split(device.os, ',')[0]": ["a", "", None],
    "array_contains(tags, 'b')": [True, False, None],
    "if(X > 1, 'high', 'low')": ["high", "low", "low"],
    "pmod(n + 8, -3)": [1, 2, None],
    "round(x * 0 + 1.005, 2)": [1.01, 1.01, None],
    "cast(cast(x * 0 + 1.005 as decimal(9, 2)) as double)": [1.01, 1.01, None],
    "concat(floor(x), '_', ceil(x))": ["2_3", "0_0", None],
    "concat('p', x * -1e7 + 1e-4 * (n + 7))": ["p-2.7E7", "p7.0E-4", None],
    "cast(x + 1e7 + n * 2 as string)": ["9999988.7", "1.0E7", None],
    "regexp_replace(s, '([0-9])$', '<$1>')": ["1<2>", "1.<5>", None],
    "array_contains(array('a', nullif(s, '12')), 'b')": [None, False, None],
    "timestampdiff(HOUR, timestamp'1988-07-01 00:00:00', t) % 24": [4, -16, None],
    "7": [7, 7, 7],
}


def evaluated(engine, text):
    sql = translate(Expression("", text), ROWS.schema)
    values, failed = engine.evaluate(sql, ROWS.columns, len(ROWS))
    return [FAILS if fails else value for value, fails in zip(values.to_pylist(), failed, strict=True)]


@pytest.fixture(scope="module")
def engine():
    return SqlEngine(ZONE)


@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_sql_means_what_it_does_in_spark(engine, text, expected):
    assert evaluated(engine, text) == pytest.approx(expected)


@pytest.mark.full
def test_those_values_are_sparks(cluster):
    from pyspark.sql import functions

    from daybreak.ingest.frames import session_for, with_sql
    from daybreak.rows.metadata import REASON, TEXT

    blank = pa.nulls(len(ROWS), pa.string())
    rows = session_for(cluster, ZONE).createDataFrame(ROWS.append_column(REASON, blank).append_column(TEXT, blank))
    for text, expected in CASES.items():
        found = with_sql(rows, "value", Expression("", text), functions.lit(True)).select("value", REASON).collect()
        assert [FAILS if reason else value for value, reason in found] == pytest.approx(expected), text


@pytest.mark.parametrize("text", ["xxhash64(s)", "sum(x) over (partition by s)", "other + 1"])
def test_what_has_no_translation_is_refused(engine, text):
    with pytest.raises(SqlError):
        evaluated(engine, text)


def test_stored_sql_cannot_read_a_file(engine, tmp_path):
    (file := tmp_path / "note.txt").write_text("private")

    with pytest.raises(SqlError, match="disabled"):
        engine.evaluate(f"1)), (SELECT content FROM read_text('{file}')), ((1", [], 1)
