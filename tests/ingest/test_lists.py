"""List columns and weighted bags."""

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import NoCluster, column, convert, json_lines, parquet, reasons, tfrecord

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
    assert list(reasons(convert(tmp_path, log("[1]", text), features=TAGS))) == [3]


def test_a_separator_splits_text_and_leaves_json_arrays_whole(tmp_path):
    clean = convert(tmp_path, log("a, b", "", '["a,b", "c"]', "[new],b"), features=SPLIT)

    assert column(clean, "tags") == [["a", "b"], None, ["a,b", "c"], ["[new]", "b"]]


@pytest.mark.parametrize("write", [json_lines, tfrecord])
def test_a_separator_also_splits_text_among_rows_that_have_lists(tmp_path, write):
    content = write([{"tags": "a,b", "click": 1}, {"tags": ["c", "d"], "click": 1}])

    assert column(convert(tmp_path, content, features=SPLIT), "tags") == [["a", "b"], ["c", "d"]]


def test_joined_text_without_a_separator_is_refused(tmp_path):
    with pytest.raises(PermanentError, match=r"'a\|b'.*separator"):
        convert(tmp_path, log("a|b"), features=TAGS, cluster=NoCluster())


def test_a_bag_needs_one_weight_for_each_item(tmp_path):
    features = {"multi_hot": [{"name": "tags", "separator": "|", "weights": "shares"}]}

    clean = convert(tmp_path, "tags;shares;click\na|b;0,5|1,500;1\na|b;1;0\na;x;0\n", features=features)

    assert column(clean, "shares") == [[0.5, 1.5]]
    assert "differ in length" in reasons(clean)[3]
