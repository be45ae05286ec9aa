"""The consumer joins and derives as Spark did."""

import json
import math
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from daybreak.consumer import load_champion
from daybreak.errors import PermanentError
from daybreak.export.signature import Signature, describe_inputs
from daybreak.features.schema import Input, Schema
from daybreak.ingest.side_tables import IndexedTable
from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import with_column
from daybreak.serving.preprocessing import KeptTable, Preprocessor, Recipe, Step, read_recipe
from daybreak.serving.proof import ProvedRecipe, first_difference, without
from daybreak.serving.request import Request
from daybreak.storage.artifacts import checksums
from daybreak.storage.tables import read_table, write_table
from daybreak.storage.uris import locate
from tests.runs import QUICK, Project, logged
from tests.serving.conftest import USERS

PLAIN = {"user": "u7", "item": "i2", "price": 10.7, "ts": "2026-03-01T20:00:00Z"}
CLEAN = {"age": 0.27, "price": math.log(11.7), "city_size": 3000, "item": "i2", "band": "c2_1", "hour": 1}
ALONE = """
import json, sys
sys.modules.update(horovod=None, pyspark=None, petastorm=None, airflow=None)
import tests.quick
from daybreak.consumer import load_champion
print(load_champion(sys.argv[1]).score([json.loads(sys.argv[2])])[0])
"""


@pytest.fixture(scope="module")
def model(joined):
    return load_champion(joined.registry.root.uri)


def lacking(row, *names):
    return {name: value for name, value in row.items() if name not in names}


@pytest.mark.slow
def test_logged_rows_get_the_scores_of_the_rows_that_spark_made(joined, model):
    clean = pa.concat_tables(read_table(locate(file)) for file in joined.run(1, until="convert").files)
    recipe = read_recipe(joined.registry.folder(model.version))

    assert sorted(model.required) == ["item", "price", "ts", "user"]
    assert model.score(logged(1).rows) == pytest.approx(model.score(clean.sort_by("__line")), abs=1e-6)
    assert (recipe.proved_rows, recipe.left_to_caller) == (joined.result.rows.holdout, {})
    assert [table.columns for table in recipe.tables] == [("age", "city"), ("city_size",)]


@pytest.mark.full
def test_it_needs_neither_spark_nor_the_side_tables_files(joined, model, tmp_path):
    registry = shutil.copytree(joined.registry.root.uri, tmp_path / "registry")
    printed = subprocess.run(
        [sys.executable, "-c", ALONE, registry, json.dumps(PLAIN)], capture_output=True, check=True
    )

    assert float(printed.stdout) == pytest.approx(model.score([CLEAN])[0])


@pytest.mark.slow
def test_a_context_is_as_good_as_repeating_it_in_any_form(model):
    context, rows = lacking(PLAIN, "item", "price"), [{"item": f"i{at}", "price": at * 1.5} for at in range(9)]
    expected, table = model.score([context | row for row in rows]), pa.Table.from_pylist(rows)

    assert len(set(expected)) == len(rows)
    for form in (rows, table, table.to_pydict(), table.to_pandas()):
        assert model.score(form, context) == pytest.approx(expected)
    assert model.score([{"user": "u9"}, {}], PLAIN) == pytest.approx(model.score([PLAIN | {"user": "u9"}, PLAIN]))
    assert len(model.score({"item": [], "price": []}, context)) == 0


@pytest.mark.slow
def test_the_callers_values_win_row_by_row_and_an_unknown_key_has_missing_values(model):
    rows = [
        PLAIN | {"city": "c1"},
        PLAIN,
        PLAIN | {"band": "c0_0"},
        PLAIN | {"city_size": None},
        PLAIN | {"user": "new"},
    ]
    expected = [{"city_size": 200, "band": "c1_1"}, {}, {"band": "c0_0"}, {"city_size": None}]
    expected.append(dict.fromkeys(("age", "city_size", "band")))

    assert model.score(rows) == pytest.approx(model.score([CLEAN | each for each in expected]))


@pytest.mark.slow
def test_a_column_that_is_derived_under_its_own_name_is_clean_only_among_all_inputs_unless_the_caller_says(
    joined, model
):
    (score,) = model.score([CLEAN])

    assert model.score([PLAIN | CLEAN]) == pytest.approx([score])
    assert model.score([CLEAN | {"price": 10.7, "age": 27}], raw=True) == pytest.approx([score])
    assert model.score([lacking(CLEAN, "age") | {"user": "u7"}], raw=False) == pytest.approx([score])
    assert model.score([CLEAN | {"price": 10.7}]) != pytest.approx([score])
    assert any(note.startswith("price is derived under") for note in joined.result.notes)


@pytest.mark.slow
def test_a_context_with_every_input_must_say_whether_it_is_raw(model):
    context, candidates = lacking(PLAIN, "item"), [{"item": "i2"}, {"item": "i2"} | lacking(CLEAN, "price", "age")]
    candidates[1]["age"] = 27

    with pytest.raises(PermanentError, match="raw=True"):
        model.score(candidates, context)
    assert model.score(candidates, context, raw=True) == pytest.approx(model.score([CLEAN, CLEAN]))


@pytest.mark.slow
def test_sql_may_fail_on_a_row_that_brings_its_own_value(model):
    rows = [PLAIN, PLAIN | {"price": 1e30, "band": "c0_0"}]

    assert model.score(rows) == pytest.approx(model.score([CLEAN, CLEAN | {"price": math.log(1e30), "band": "c0_0"}]))
    with pytest.raises(PermanentError, match=r"Row 2: source\.derive\.whole"):
        model.score([*rows, PLAIN | {"price": 1e30}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "words"),
    [
        (lacking(PLAIN, "user"), "takes 'age'. Add it, or what it is made from: 'user'"),
        (PLAIN | {"ts": "noon"}, "Row 0 has 'noon' for 'ts'"),
        (PLAIN | {"price": 1e30}, "source.derive.whole fails on {'price': 1e"),
        (PLAIN | {"user": {"id": 1}}, "'user'"),
    ],
)
def test_a_mistake_is_named(model, row, words):
    with pytest.raises(PermanentError, match=words):
        model.score([row])


@pytest.mark.slow
def test_a_damaged_side_table_is_an_error(joined, model, tmp_path):
    registry = shutil.copytree(joined.registry.root.uri, tmp_path / "registry")
    (registry / f"versions/{model.version}/preprocessing/join-0/0.parquet").write_bytes(b"rot")

    with pytest.raises(PermanentError, match=r"0\.parquet is missing or damaged"):
        load_champion(registry)


@pytest.mark.slow
def test_sql_that_differs_from_sparks_stays_the_callers_and_holds_a_model_that_newly_needs_it(
    joined, cluster, tmp_path
):
    project = Project(shutil.copytree(joined.folder, tmp_path / "project"))
    changed = ("source.derive.hour=abs(hash(item)) % 7", "source.derive.band=concat(xxhash64(city) % 2, whole)")
    project.run(2, *changed, cluster=cluster, until="encode")
    (project.folder / "users.csv").write_text(USERS.replace("c1", "c2"))  # after Spark has joined it
    result = project.run(2, *changed, goes_on=True)
    recipe = read_recipe(project.registry.folder(result.version))

    assert "where Spark gives" in recipe.left_to_caller["hour"]
    assert "xxhash64" in recipe.left_to_caller["band"]
    assert recipe.required(CLEAN) == ["user", "price", "item", "band", "hour"]
    assert sum(note.startswith("Callers must send") for note in result.notes) == 2
    assert result.status != "promoted"
    findings = project.registry.outcome(result.version).verdict.findings
    assert any("must now send band, hour" in each.reason and each.decision == "held" for each in findings)


def test_an_id_that_is_logged_as_a_float_keeps_its_row_unless_the_feature_has_fractions(tmp_path):
    project, rows = Project(tmp_path, model=QUICK), logged(1).rows
    users = pc.replace_substring_regex(rows["user"], r"u(\d+)", r"\1.0")
    items = pc.replace_substring_regex(rows["item"], r"i(\d+)", r"1.\1")
    project.write(1, with_column(with_column(rows, "user", users), "item", items))
    project.run(1)
    pairs = [("7.0", "1.0"), (7, "1.0"), ("new", "1.0"), (7, "new")]
    scores = load_champion(project.registry.root.uri).score(
        [{"user": user, "item": item} for user, item in pairs], {"price": 1, "tags": []}
    )

    assert scores[0] == scores[1] != scores[2]
    assert scores[1] != scores[3]


def test_what_is_made_from_an_unproved_column_is_the_callers_too_and_the_rest_is_kept():
    recipe = Recipe(
        types=dict.fromkeys(("user", "age", "city", "x"), ColumnType(storage="text")),
        tables=(KeptTable(join=0, keys=("user",), columns=("age", "city"), files=()),),
        steps=(
            Step(name="a", reads=("age", "x"), sql="", replaces=False),
            Step(name="b", reads=("a",), sql="", replaces=False),
            Step(name="c", reads=("city",), sql="", replaces=False),
        ),
    )
    left = without(recipe, {"a": "it differs"}, ["a", "b", "c"])

    assert left.left_to_caller == {"a": "it differs", "b": "it is made from a, and it differs"}
    assert left.required(["a", "b", "c"]) == ["a", "b", "user"]
    assert (left.tables[0].columns, list(left.types)) == (("city",), ["user", "city"])


@pytest.mark.parametrize(
    ("ours", "sparks", "row"),
    [
        ([1.0, None], [1 + 1e-12, None], None),
        ([1.0, 2.0], [1.0, 2.00001], 1),
        ([0.0], pa.array([None], pa.float64()), 0),
        (["a", None], ["a", "b"], 1),
        ([["a"], [], ["b", "c"]], [["a"], None, ["d", "c"]], 2),
        ([["a"], ["b"]], [["a", "b"], []], 0),
    ],
)
def test_the_proof_finds_the_first_row_that_a_model_could_tell_apart(ours, sparks, row):
    assert first_difference(pa.array(ours), pa.array(sparks)) == row


def test_a_key_that_is_sent_as_a_float_is_the_same_id_to_its_table_to_sql_and_to_the_model(tmp_path):
    write_table(locate(tmp_path) / "t.parquet", pa.table({"user": ["7"], "city": ["c"]}))
    text, table = ColumnType(storage="text"), KeptTable(join=0, keys=("user",), columns=("city",), files=("t.parquet",))
    step = Step(name="both", reads=("user", "city"), sql="c0 || c1", replaces=False)
    recipe = Recipe(types={"user": text, "city": text}, tables=(table,), steps=(step,))
    preprocessor = Preprocessor({"user": text, "both": text}, recipe, locate(tmp_path))

    for users in (["7.0", "7"], [7.0, 7], [7.0, "7"]):
        assert preprocessor.make_inputs(Request({"user": users})).to_pylist() == [{"user": "7", "both": "7c"}] * 2


def test_a_key_of_several_columns_matches_only_whole_and_a_repeated_one_is_refused():
    rows = pa.table({"a": ["1", "2", "12"], "b": ["2", "1", "3"], "value": [10, 20, 30]})
    places = IndexedTable(rows, ["a", "b"], "").find([pa.array(["2", "1", "1", None]), pa.array(["1", "23", "2", "2"])])

    assert places.to_pylist() == [1, None, 0, None]
    assert IndexedTable(rows[:0], ["a"], "").find([pa.array(["1"])]).to_pylist() == [None]
    with pytest.raises(PermanentError, match=r"t\.csv has 2 rows with a '"):
        IndexedTable(pa.concat_tables([rows, rows[:1]]), ["a", "b"], "t.csv")


def test_the_signature_says_what_the_consumer_makes_and_why_not(tmp_path):
    model, step = locate(tmp_path), Step(name="half", reads=("x",), sql="c0 / 2", replaces=False)
    inputs = [Input(name=name, kind="numeric") for name in ("x", "half", "hashed")]
    signature = Signature(inputs=describe_inputs(Schema(inputs=inputs), {}))
    (file := model / "saved_model/signature.json").write(signature.to_bytes())
    written = ProvedRecipe(Recipe(steps=(step,), left_to_caller={"hashed": "it differs"}), model).add_to(model)

    assert written == checksums(model)
    assert [(each["made_from"], each["why_not_made"]) for each in json.loads(file.read())["inputs"]] == [
        ([], None),
        (["x"], None),
        ([], "it differs"),
    ]
