"""The types that text columns get for the user's SQL."""

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.plan import infer_type
from daybreak.rows.expressions import Expression
from daybreak.rows.values import Spelling, convert_column
from tests.ingest.converting import NoCluster, convert


def type_for(sql, sample):
    uses = {reference.use for reference in Expression("label", sql).references([]) if reference.name == "a"}
    return infer_type(pa.array(sample, pa.string()), uses)


@pytest.mark.parametrize(
    ("sql", "sample", "storage"),
    [
        ("a > 3", ["4"], "number"),
        ("a / 2", [], "number"),
        ("a > b", ["9", "10", "oops"], "number"),
        ("a > b", ["2026-03-01"], "text"),
        ("a % 2 = 0", ["9007199254740993"], "integer"),
        ("a = '007'", ["7"], "text"),
        ("concat(a, b)", ["1.10"], "text"),
        ("a || b", ["7"], "text"),
        ("coalesce(a, b)", ["007"], "text"),
        ("log(a)", ["1.5", "NA"], "number"),
        ("not a", ["TRUE", "false"], "boolean"),
    ],
)
def test_a_columns_use_and_then_its_values_decide_its_type(sql, sample, storage):
    assert type_for(sql, sample).storage == storage


def test_a_guessed_integer_rejects_a_later_value_that_it_would_alter():
    converted = convert_column(pa.array(["7", "007", "7.0", None]), type_for("coalesce(a, b)", ["7"]), Spelling())

    assert converted.bad.tolist() == [False, True, True, False]


def test_comparing_two_categorical_numbers_alphabetically_is_refused(tmp_path):
    keys = {"features": {"categorical": ["shown", "seen"]}, "label": "shown > seen"}

    with pytest.raises(PermanentError, match=r"label compares shown with seen.*cast\(shown as bigint\)"):
        convert(tmp_path, "shown,seen\n10,9\n", cluster=NoCluster(), **keys)
