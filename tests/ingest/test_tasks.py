"""Several labels: each has a column, in which null means unknown."""

import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.manifest import LabelCounts
from tests.ingest.converting import NoCluster, column, convert, put, reasons

TASKS = {
    "click": {"label": "click"},
    "buy": {"label": "bought", "given": "click"},
    "watch": {"label": "played", "kind": "number"},
}
LOG = """user,price,click,bought,played
ann,1,1,1,2.5
bob,1,0,1,0
cy,1,0,,
di,1,1,,7
ed,1,,true,N/A
flo,1,,,
gus,1,1,2,1
hal,1,1,0,-3
ivy,1,1,0,long
"""
IN_SQL = TASKS | {
    "buy": TASKS["buy"] | {"label": "lower(bought)"},
    "watch": TASKS["watch"] | {"label": "played * 1"},
}


def with_tasks(folder, content=LOG, tasks=TASKS, **keys):
    return convert(folder, content, label=None, tasks=tasks, **keys)


@pytest.mark.parametrize("in_sql", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_task_has_its_column_and_a_bad_label_names_its_task(tmp_path, request, in_sql):
    options = {"tasks": IN_SQL, "cluster": request.getfixturevalue("cluster")} if in_sql else {}

    clean = with_tasks(tmp_path, **options)

    assert column(clean, "__label") == [1, 0, 0, 1, None]
    assert column(clean, "__label_buy") == [1, 0, 0, None, 1]
    assert column(clean, "__label_watch") == [2.5, 0, None, 7, None]
    assert reasons(clean) == {
        7: "the label of click and of buy and of watch is missing",
        8: "the label of buy is '2', not 0, 1, true or false. For an amount, set kind: number",
        9: "the label of watch is -3.0, not a number from 0 to 1e+12. "
        "To keep rows below 0, use greatest(..., 0) in the label, or add a constant to it",
        10: "played is 'long', not a finite number (for the label of watch)",
    }
    assert clean.manifest.positives == 2
    assert clean.manifest.labels == {
        "click": LabelCounts(known=4, positives=2, total=2),
        "buy": LabelCounts(known=4, positives=2, total=2),
        "watch": LabelCounts(known=3, positives=2, total=9.5),
    }


def test_an_amount_is_read_with_the_files_decimal_mark(tmp_path):
    clean = with_tasks(tmp_path, "user;price;click;bought;played\nann;1;1;1;2,5\nbob;1;0;0;1.234,5\n")

    assert column(clean, "__label_watch") == [2.5, 1234.5]


def test_a_side_label_that_an_earlier_day_did_not_log_is_unknown_in_all_its_rows(tmp_path):
    old = "user,price,click\nann,1,1\nbob,1,0\n"

    assert column(with_tasks(tmp_path, old, strict=False), "__label_buy") == [None, None]
    with pytest.raises(PermanentError, match=r"no column 'bought'.*tasks\.buy\.label"):
        with_tasks(tmp_path, old)


def test_rows_whose_logs_have_expired_serve_an_added_task_but_not_another_main_one(tmp_path):
    convert(tmp_path, LOG)
    (tmp_path / "log").unlink()

    assert with_tasks(tmp_path, None, strict=False).manifest.rows.kept == 7
    with pytest.raises(PermanentError, match="another definition of label"):
        with_tasks(tmp_path, None, dict(reversed(TASKS.items())), strict=False)


@pytest.mark.parametrize(
    ("label", "feature", "derive"),
    [
        ("Played", "played", {}),
        ("played / 1000", "played", {}),
        ("seconds", "played", {"seconds": "played / 1000"}),
        ("played", "share", {"share": "played / price"}),
    ],
)
def test_a_feature_that_gives_a_label_away_is_refused_by_name(tmp_path, label, feature, derive):
    tasks = TASKS | {"watch": {"label": label, "kind": "number"}}
    put(tmp_path / "log", LOG)

    with pytest.raises(PermanentError, match=f"label of watch .* {feature} under features"):
        with_tasks(
            tmp_path, None, tasks, features={"numeric": [feature]}, source={"derive": derive}, cluster=NoCluster()
        )


def test_a_pattern_passes_over_every_label(tmp_path):
    clean = with_tasks(tmp_path, features={"categorical": ["*"]})

    assert clean.conversion.types["played"].storage == "number"
