"""Side tables."""

from datetime import date

import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import CSV, NoCluster, column, convert, kept, put

USERS = {"joins": [{"path": "users.csv", "key": "user"}]}
WITH_AGE = {"numeric": ["price", "age"], "categorical": ["user"]}


@pytest.mark.slow
def test_joins_are_left_joins_on_exact_composite_and_renamed_keys(tmp_path, cluster):
    put(tmp_path / "users.csv", "User ID;Age;Tags\n007;31,5;a|b\n7;40;\n;99;z\n")
    put(tmp_path / "rates/2026-03-01.txt", "7|fr|0.25\n7|de|0.5\n".encode("utf-16"))
    rates = {"path": "rates/{day}.txt", "columns": ["user", "site", "price"], "key": ["user", "site"], "prefix": "r_"}
    source = {"joins": [{"path": "users.csv", "key": {"user": "user_id"}}, rates]}
    features = {"numeric": ["age", "r_price"], "multi_hot": [{"name": "tags", "separator": "|"}]}

    log = "user,site,price,click\n007,fr,1,1\n7,de,2,0\n8,fr,3,0\n,fr,4,1\n"
    clean = convert(tmp_path, log, cluster=cluster, source=source, features=features)

    assert column(clean, "age") == [31.5, 40, None, None]
    assert column(clean, "tags") == [["a", "b"], None, None, None]
    assert column(clean, "r_price") == [None, 0.5, None, None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("user,age\nann,1\nann,2\n", "2 rows with user 'ann'"),
        ("user,age\nann,1\nbob,old\n", "users.csv, line 3.*'old'"),
    ],
)
def test_a_side_table_with_a_repeated_key_or_a_bad_row_is_refused(tmp_path, cluster, table, message):
    put(tmp_path / "users.csv", table)

    with pytest.raises(PermanentError, match=message):
        convert(tmp_path, CSV, cluster=cluster, source=USERS, features=WITH_AGE)


@pytest.mark.slow
def test_a_changed_side_table_does_not_reconvert_a_finished_day(tmp_path, cluster):
    put(tmp_path / "users.csv", "user,age\nann,30\n")
    first = convert(tmp_path, CSV, cluster=cluster, source=USERS, features=WITH_AGE)
    put(tmp_path / "users.csv", "user,age\nann,31\n")

    again = convert(tmp_path, cluster=NoCluster(), source=USERS, features=WITH_AGE)

    assert again == first
    assert kept(again)[0]["age"] == 30


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "No side table matches users.csv"),
        ("", "users.csv is empty"),
        ("id,age\nann,1\n", "users.csv has no column 'user'"),
        ("user,age,price\nann,1,2\n", "second column of that name. Give that join a prefix"),
    ],
)
def test_a_join_that_cannot_work_is_refused_before_spark_starts(tmp_path, table, message):
    if table is not None:
        put(tmp_path / "users.csv", table)

    with pytest.raises(PermanentError, match=message):
        convert(tmp_path, CSV, cluster=NoCluster(), source=USERS, features=WITH_AGE)


@pytest.mark.slow
def test_each_day_of_one_file_joins_its_own_table_even_on_the_timestamp(tmp_path, cluster):
    put(tmp_path / "log", "date,click\n2026-03-01,1\n2026-03-02,0\n")
    for day in (1, 2):
        put(tmp_path / f"weather/{day}.csv", f"date,heat\n2026-03-01,{day}\n2026-03-02,{day}\n")
    source = {"timestamp": "date", "joins": [{"path": "weather/{day:%-d}.csv", "key": "date"}]}

    days = [
        convert(tmp_path, cluster=cluster, day=date(2026, 3, day), source=source, features={"numeric": ["heat"]})
        for day in (1, 2)
    ]

    assert [column(clean, "heat") for clean in days] == [[1], [2]]


@pytest.mark.slow
def test_a_join_that_matches_no_row_is_reported(tmp_path, cluster, capsys):
    put(tmp_path / "users.csv", "user,age\nANN,30\n")

    convert(tmp_path, CSV, cluster=cluster, source=USERS, features=WITH_AGE)

    assert f"no row has a match in {tmp_path}/users.csv" in capsys.readouterr().err
