"""List columns and weighted bags."""

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import NoCluster, avro, column, convert, json_lines, orc, parquet, put, reasons, tfrecord

TAGS = {"multi_hot": ["tags"]}
SPLIT = {"multi_hot": [{"name": "tags", "separator": ","}]}


def log(*values):
    return "tags\tclick\n" + "".join(f"{value}\t1\n" for value in values)


@pytest.mark.parametrize("write", [json_lines, lambda rows: parquet(pa.Table.from_pylist(rows)), tfrecord])
def test_present_absent_and_empty_lists_read_alike_in_each_format(tmp_path, write):
    rows = [{"tags": [7, 8], "click": 1}, {"click": 0}, {"tags": [], "click": 0}, {"tags": [9], "click": 0}]

    assert column(convert(tmp_path, write(rows), features=TAGS), "tags") == [["7", "8"], None, [], ["9"]]


@pytest.mark.parametrize("text", ['["007", "b"]', "['007', 'b']", "['007' 'b']", "[007, b]", "[007 b]"])
def test_a_list_in_brackets_needs_no_separator(tmp_path, text):
    assert column(convert(tmp_path, log(text, "[]", "c"), features=TAGS), "tags") == [["007", "b"], [], ["c"]]


@pytest.mark.parametrize("text", ["[1, 2", "[1, 2, ..., 9]", "[[1], [2]]"])
def test_a_list_that_is_cut_abridged_or_nested_is_rejected(tmp_path, text):
    for features in (TAGS, SPLIT):
        assert list(reasons(convert(tmp_path, log("[1]", text), features=features))) == [3]


def test_a_separator_splits_text_and_leaves_json_arrays_whole(tmp_path):
    clean = convert(tmp_path, log("a, b", "", '["a,b", "c"]', "[new],b"), features=SPLIT)

    assert column(clean, "tags") == [["a", "b"], None, ["a,b", "c"], ["[new]", "b"]]


@pytest.mark.parametrize("write", [json_lines, tfrecord])
def test_a_separator_also_splits_text_among_rows_that_have_lists(tmp_path, write):
    content = write([{"tags": "a,b", "click": 1}, {"tags": ["c", "d"], "click": 1}])

    assert column(convert(tmp_path, content, features=SPLIT), "tags") == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("separator", [None, ",", "|"])
def test_a_lists_punctuation_is_no_part_of_its_ids_whatever_separator_is_stated(tmp_path, separator):
    texts = ["[a, b c]", "{a,b c}", '{a,"b c"}', "{'a', 'b c'}", "a\x02b c", "{}", '{"x,\\"y}",NULL}', "[it's]"]
    features = {"multi_hot": [{"name": "tags", "separator": separator}]}

    clean = convert(tmp_path, log(*texts), features=features, source={"quote": "none"})

    assert column(clean, "tags") == [["a", "b c"]] * 5 + [[], ['x,"y}', None], ["it's"]]


@pytest.mark.parametrize("features", [TAGS, SPLIT], ids=["found", "stated"])
@pytest.mark.parametrize(
    "lists",
    [
        {"[12_34, 0x10]": ["12_34", "0x10"], "[1e3, 1.50, None]": ["1e3", "1.50", None]},
        {"[new york]": ["new york"], "[rome, san jose]": ["rome", "san jose"]},
        {"('a', 'b')": ["a", "b"], "('a',)": ["a"], "(1, 2)": ["1", "2"], "(1,)": ["1"], "(none)": ["(none)"]},
        {"WrappedArray(a, b)": ["a", "b"], "WrappedArray()": []},
        {"{a=1}": ["a=1"], "{a=1,b=2}": ["a=1", "b=2"]},
    ],
    ids=["not numbers", "spaces in ids", "tuples", "scala", "postgres"],
)
def test_a_printed_list_gives_its_ids_as_they_were(tmp_path, lists, features):
    assert column(convert(tmp_path, log(*lists), features=features), "tags") == list(lists.values())


def test_spaces_still_part_numbers_and_parentheses_may_belong_to_an_id(tmp_path):
    clean = convert(tmp_path, log("[1 2]", "[3, 4]"), features=TAGS)
    titles = convert(tmp_path, log("(Live, 2020)"), features={"multi_hot": [{"name": "tags", "separator": "|"}]})

    assert (column(clean, "tags"), column(titles, "tags")) == ([["1", "2"], ["3", "4"]], [["(Live, 2020)"]])


def test_athenas_map_of_counts_is_a_weighted_bag(tmp_path):
    clean = convert(tmp_path, log("{art=1}", "{art=2, cars=3}"), features=TAGS)

    assert (column(clean, "tags"), column(clean, "tags.weights")) == ([["art"], ["art", "cars"]], [[1], [2, 3]])


MAPS = [{"art": 0.5, "cars": 2.0}, {}, None]
MAP_TABLE = pa.table({"tags": pa.array(MAPS, pa.map_(pa.string(), pa.float64())), "click": [1] * 3})
MAP_ROWS = [{"tags": pairs, "click": 1} for pairs in MAPS]
MAP_FILES = {
    "parquet": parquet(MAP_TABLE),
    "orc": orc(MAP_TABLE),
    "avro": avro(MAP_ROWS, {"tags": ["null", {"type": "map", "values": "double"}]}),
    "jsonl": json_lines(MAP_ROWS),
    "json in a field": log('{"art": 0.5, "cars": 2}', "{}", ""),
    "hive": log("art\x030.5\x02cars\x032", "{}", "\\N"),
    "athena": log("{art=0.5, cars=2.0}", "{}", ""),
}


@pytest.mark.parametrize("kind", MAP_FILES)
def test_a_map_of_numbers_is_a_weighted_bag(tmp_path, kind):
    clean = convert(tmp_path, MAP_FILES[kind], features=TAGS)

    assert column(clean, "tags") == [["art", "cars"], [], None]
    assert column(clean, "tags.weights") == [[0.5, 2], [], None]


@pytest.mark.slow
def test_a_searched_list_spells_its_ids_as_the_exploded_one_does(tmp_path, cluster):
    keys = {"label": "array_contains(clicks, item)", "features": {"categorical": ["item"]}}
    content = "items,clicks\n[7.0 8.0],[8.0]\n"

    clean = convert(tmp_path, content, cluster=cluster, source={"explode": {"item": "items"}}, **keys)

    assert (column(clean, "item"), column(clean, "__label")) == (["7", "8"], [0, 1])


@pytest.mark.slow
def test_a_map_is_a_bag_and_a_map_in_sql_at_once(tmp_path, cluster):
    for name, content in MAP_FILES.items():
        put(tmp_path / "logs" / name, content)
    source = {"path": "logs", "derive": {"art": "tags['art'] * 3"}}

    clean = convert(tmp_path, source=source, features=TAGS, cluster=cluster)

    assert column(clean, "art") == [1.5, None, None] * len(MAP_FILES)
    assert column(clean, "tags") == [["art", "cars"], [], None] * len(MAP_FILES)


def test_joined_text_without_a_separator_is_refused(tmp_path):
    with pytest.raises(PermanentError, match=r"'a\|b'.*separator"):
        convert(tmp_path, log("a|b"), features=TAGS, cluster=NoCluster())


def test_a_bag_needs_one_weight_for_each_item(tmp_path):
    features = {"multi_hot": [{"name": "tags", "separator": "|", "weights": "shares"}]}

    clean = convert(tmp_path, "tags;shares;click\na|b;0,5|1,500;1\na|b;1;0\na;x;0\n", features=features)

    assert column(clean, "shares") == [[0.5, 1.5]]
    assert "differ in length" in reasons(clean)[3]
