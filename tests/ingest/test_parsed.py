"""With joins or SQL, logs are parsed once, and Spark gets only the columns that it reads."""

import gzip
import json

import pyarrow as pa
import pytest

from daybreak.errors import TransientError
from daybreak.ingest import side_tables
from daybreak.ingest.readers import delimited
from daybreak.ingest.transform import projection
from daybreak.rows.expressions import Expression
from daybreak.run.garbage_collection import collect_garbage
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster
from tests.ingest.converting import CSV, DAY, FEATURES, column, convert, kept, put, rejected, stored
from tests.support import write_config


class NoSpark(InlineCluster):
    """Notes the log files that its tasks parse."""

    def __init__(self):
        super().__init__()
        self.parsed = set()

    @property
    def session(self):
        raise AssertionError("Spark was started")

    def map(self, task, items):
        read = delimited.read
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(delimited, "read", lambda file, *rest: self._note(file) or read(file, *rest))
            return super().map(task, items)

    def _note(self, layout):
        self.parsed |= {layout.location.name} - {"users.csv"}


def joining(prefix=""):
    return {"path": "logs/{day}", "joins": [{"path": "users.csv", "key": "user", "prefix": prefix}]}


@pytest.fixture
def logs(tmp_path):
    put(tmp_path / "users.csv", "user,age\nann,30\ncy,40\n")
    put(tmp_path / f"logs/{DAY}/b.csv", CSV + "dee,much,1\n")
    put(tmp_path / f"logs/{DAY}/c.csv", "user,price,click\ncy,3,1\n")
    return tmp_path / f"logs/{DAY}"


@pytest.mark.parametrize("is_in_s3", [False, True])
def test_a_changed_join_parses_only_the_files_that_are_new_or_changed(tmp_path, logs, request, is_in_s3):
    workdir = f"{request.getfixturevalue('bucket')}/work" if is_in_s3 else "work"
    convert(tmp_path, cluster=NoSpark(), source=joining(), workdir=workdir)
    put(logs / "a.csv", "user,price,click\neve,5,0\n")
    put(logs / "c.csv", "user,price,click\ncy,4,1\n")

    again = convert(tmp_path, cluster=(cluster := NoSpark()), source=joining("u_"), workdir=workdir)

    afresh = convert(tmp_path, source=joining("u_"), workdir="afresh")
    assert cluster.parsed == {"a.csv", "c.csv"}
    assert column(again, "u_age") == [None, "30", None, "40"]
    assert (stored(again), rejected(again)) == (stored(afresh), rejected(afresh))
    assert again.manifest.data_id == afresh.manifest.data_id


def test_a_column_that_is_read_in_another_type_is_parsed_again(tmp_path, logs):
    convert(tmp_path, source=joining())

    again = convert(tmp_path, source=joining("u_"), features={"categorical": ["price"]})

    assert column(again, "price") == ["1.5", "2", "much", "3"]


def test_keys_that_python_hashes_alike_do_not_match(tmp_path):
    put(tmp_path / "users.csv", "user,age\nab,30\n\u6463,40\n")

    clean = convert(tmp_path, "user,price,click\nab,1,1\n\u6261,1,0\ncd,1,0\n", source=joining() | {"path": "log"})

    assert column(clean, "age") == ["30", None, None]


def test_a_side_table_is_not_small_for_being_compressed(tmp_path, logs, monkeypatch):
    table = "user,age\n" + "".join(f"user{at},{at % 90}\n" for at in range(2000))
    monkeypatch.setattr(side_tables, "SMALL_BYTES", len(table) - 1)
    put(tmp_path / "users.csv", gzip.compress(table.encode()))

    with pytest.raises(AssertionError, match="Spark was started"):
        convert(tmp_path, cluster=NoSpark(), source=joining())


def test_logs_without_joins_or_sql_are_stored_once(tmp_path):
    assert not list(convert(tmp_path, CSV).folder.parent.glob("parsed-*"))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.parquet", lambda file: file.unlink()),
        ("*.parquet", lambda file: file.write_bytes(bytes(file.stat().st_size))),
        ("*.json", lambda file: file.write_text("{")),
    ],
)
def test_damaged_parsed_rows_are_made_again(tmp_path, logs, pattern, damage):
    first = convert(tmp_path, source=joining())
    for file in (files := list(first.folder.parent.path.glob(f"parsed-*/{pattern}"))):
        damage(file)
    config = write_config(tmp_path, label="click", features=FEATURES, source=joining("u_"))

    assert len(files) == 2
    assert run_day(config, NoSpark(), DAY, "convert").rows == first.manifest.rows


@pytest.mark.usefixtures("own_tmpdir")
def test_gc_keeps_the_parsed_rows_of_the_newest_conversion_and_no_others(tmp_path, logs):
    scope = convert(tmp_path, source=joining()).folder.parent.path
    put(logs / "c.csv", "user,price,click\ncy,4,1\n")
    convert(tmp_path, source=joining())
    assert len(list(scope.glob("parsed-*"))) == 3

    collect_garbage(write_config(tmp_path, label="click", features=FEATURES, source=joining()), dry_run=False)

    convert(tmp_path, cluster=(cluster := NoSpark()), source=joining("u_"))
    assert (len(list(scope.glob("parsed-*"))), cluster.parsed) == (2, set())


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("Price * 2", ["price"]),
        ("date_trunc(unit, `User ID`)", ["user", "user_id", "unit"]),
        ("device.os = 'x'", ["device", "device.os"]),
        ("count(*) over (partition by user)", ["user"]),
        ("hash(*)", ["user", "user_id", "price", "prices", "unit", "device", "device.os"]),
    ],
)
def test_sql_is_sent_every_column_that_it_may_read(sql, read):
    columns = ["user", "user_id", "price", "prices", "unit", "device", "device.os"]

    assert Expression("", sql).may_read(columns) == read


def test_rows_that_no_longer_stand_where_spark_saw_them_are_refused():
    with pytest.raises(TransientError, match="changed while"):
        projection._merged(pa.table({"__key": [1, 2]}), pa.table({"__key": [1, 3], "__row": [0, 1]}))


@pytest.mark.slow
def test_columns_that_spark_never_sees_stay_with_their_rows(tmp_path, cluster, monkeypatch):
    """The rows are reordered by `dedupe` and a window, multiplied by `explode`, and joined in Arrow and in Spark."""
    put(tmp_path / "users.csv", "user,city,age\n" + "".join(f"u{at},c{at % 3},{at}\n" for at in range(5)))
    put(tmp_path / "cities.csv", "city,land\nc0,fr\nc1,de\n")
    for file in range(3):
        ids = range(10 * file, 10 * file + 12)
        lines = (f"{at},u{at % 7},note{at},a{at}|b{at},{at % 2}\n" for at in ids)
        put(tmp_path / f"logs/{file}.csv", "id,user,note,items,click\n" + "".join(lines))
    source = {
        "path": "logs",
        "dedupe": ["id"],
        "joins": [{"path": "users.csv", "key": "user"}, {"path": "cities.csv", "key": "city"}],
        "explode": {"item": {"column": "items", "separator": "|"}},
        "derive": {"shown": "count(*) over (partition by user)", "place": "concat(land, item)"},
        "filter": "id <> '3'",
    }
    settings = {"cluster": cluster, "source": source, "features": {"categorical": ["item"]}}

    in_arrow = convert(tmp_path, **settings)
    monkeypatch.setattr(side_tables, "SMALL_BYTES", 0)
    in_spark = convert(tmp_path, workdir="other", **settings)

    lands = {0: "fr", 1: "de", 3: "fr", 4: "de"}
    assert [(row["note"], row["age"], row["item"], row["place"]) for row in kept(in_arrow)] == [
        (f"note{at}", str(at % 7) if at % 7 < 5 else None, item, lands[at % 7] + item if at % 7 in lands else None)
        for at in range(32)
        for item in (f"a{at}", f"b{at}")
        if at != 3
    ]
    assert (stored(in_arrow), in_arrow.manifest.data_id) == (stored(in_spark), in_spark.manifest.data_id)


@pytest.mark.slow
@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.parametrize("sql", ["12 - price", "row_number() over (order by price * -1)"])
def test_a_derived_value_stays_with_its_row_whether_or_not_spark_moves_the_rows(tmp_path, cluster, sql, files):
    for file in range(files):
        lines = (f"note{at},{at},{at % 2}\n" for at in range(file, 12, files))
        put(tmp_path / f"logs/{file}.csv", "note,price,click\n" + "".join(lines))

    clean = convert(
        tmp_path, cluster=cluster, source={"path": "logs", "derive": {"rank": sql}}, features={"numeric": ["rank"]}
    )

    assert {row["note"]: row["rank"] for row in kept(clean)} == {f"note{at}": 12 - at for at in range(12)}


@pytest.mark.slow
def test_a_changed_derive_parses_nothing_and_a_rejected_row_is_shown_whole(tmp_path, cluster):
    put(tmp_path / "log", "note,price,items,slots,click\nfine,1,a|b,1|2,1\nuneven,2,a|b,1,0\n")
    explode = {name: {"column": f"{name}s", "separator": "|"} for name in ("item", "slot")}

    def with_factor(factor):
        source = {"explode": explode, "derive": {"cost": f"price * {factor}"}}
        return convert(tmp_path, cluster=cluster, source=source, features={"numeric": ["cost"]})

    parsed = sorted(with_factor(2).folder.parent.glob("parsed-*"))
    again = with_factor(3)

    assert column(again, "cost") == [3, 3]
    assert parsed == sorted(again.folder.parent.glob("parsed-*")) != []
    assert json.loads(rejected(again)[0]["row"])["note"] == "uneven"
