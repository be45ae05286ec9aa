"""Which columns become features, and of what kind."""

import json

import pyarrow as pa
import pytest

from daybreak.config.load import load_config
from daybreak.errors import PermanentError
from tests.cli.init.drafting import as_csv, draft, rows_with
from tests.ingest.converting import column, json_lines, parquet, put, tfrecord

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"]
KINDS = {
    "price": ("numeric", lambda r, n, _: r.random() * 100),
    "views": ("numeric", lambda r, n, _: int(r.paretovariate(1))),
    "age": ("numeric", lambda r, n, _: r.choice([*range(18, 80), "N/A"])),
    "num_items": ("numeric", lambda r, n, _: r.randrange(300)),
    "is_mobile": ("numeric", lambda r, n, _: r.choice(["true", "false"])),
    "f5": ("numeric", lambda r, n, _: min(9, int(r.expovariate(1)))),
    "userId": ("categorical", lambda r, n, _: n * 7),
    "f7": ("categorical", lambda r, n, _: r.randrange(200)),
    "f6": ("categorical", lambda r, n, _: r.choices(range(5), [20, 70, 1, 8, 1])[0]),
    "f8": ("categorical", lambda r, n, _: f"{r.randrange(30):03}"),
    "city": ("categorical", lambda r, n, _: r.choice(["Paris, Texas", "New York, New York", "Paris, France"])),
    "genres": ("multi_hot", lambda r, n, _: "|".join(r.sample(WORDS, r.randrange(3)))),
    "history": ("multi_hot", lambda r, n, _: ",".join(map(str, r.sample(range(50), r.randrange(1, 6))))),
    "queue": ("multi_hot", lambda r, n, _: " ".join(map(str, r.sample(range(50), r.randrange(1, 6))))),
    "cart": ("multi_hot", lambda r, n, _: json.dumps(r.sample(WORDS, 2))),
    "title": ("vectors", lambda r, n, _: str([r.random(), r.random()])),
}
LEFT_OUT = {
    "request": ("a row id", lambda r, n, _: f"{r.getrandbits(64):x}"),
    "seq": ("a row id", lambda r, n, _: n + 1000),
    "version": ("the same in every row", lambda r, n, _: "v2"),
    "spare": ("empty in every row", lambda r, n, _: ""),
    "review": ("free text", lambda r, n, _: " ".join(r.choices(WORDS, k=8)) + r.choice([".", ", I think."])),
    "shares": ("lists of fractions", lambda r, n, _: str([r.random() for _ in range(1 + n % 3)])),
    "action": ("gives the label away", lambda r, n, click: "tap" if click else "view"),
    "dwell": ("gives the label away", lambda r, n, click: r.random() + click),
    "clicked_at": ("gives the label away", lambda r, n, click: 1772357400 + n if click else ""),
    "paid": ("gives the label away", lambda r, n, click: r.random() if click and n % 4 == 0 else 0),
    "signup_date": ("a time", lambda r, n, _: f"2020-01-0{r.randrange(1, 3)}"),
}


def test_each_column_gets_its_kind(tmp_path):
    drafted = draft(tmp_path, rows_with(site=None, **{name: make for name, (_, make) in KINDS.items()}))

    assert drafted.kinds == {name: kind for name, (kind, _) in KINDS.items()}
    assert [bag.separator for bag in drafted.config.features.multi_hot] == ["|", ",", " ", None]
    assert drafted.convert().manifest.rows.kept == 600


@pytest.mark.parametrize("name", LEFT_OUT)
def test_a_useless_or_leaking_column_is_left_out_with_its_reason(tmp_path, name):
    why, make = LEFT_OUT[name]

    drafted = draft(tmp_path, rows_with(**{name: make}))

    assert list(drafted.kinds) == ["site"]
    assert f"{name}: {why}" in drafted.left_out


SUSPECTS = {
    "f1": ("where it is not 0, 9", lambda r, n, click: 2 * int(r.random() < (0.7 if click else 0.005))),
    "f2": ("alone it reaches an AUC of 0.9", lambda r, n, click: r.gauss(2.3 * click, 1)),
    "f3": ("where it is 0, 0 of", lambda r, n, click: int(click or r.random() < 0.6)),
    "f4": ("where it is 1, 0 of", lambda r, n, click: int(not click and r.random() < 0.3)),
    "landing": ("where it is empty, 0 of", lambda r, n, click: r.choice("ab") if click or n % 2 else ""),
    "retweet": ("its name", lambda r, n, _: 2 * int(r.random() < 0.01)),
    "watch_seconds": ("its name", lambda r, n, _: r.random()),
}


def test_what_looks_like_an_outcome_waits_in_a_comment_and_can_be_taken_back(tmp_path):
    drafted = draft(tmp_path, rows_with(**{name: make for name, (_, make) in SUSPECTS.items()}))
    restored = drafted.text.replace("# numeric:", "numeric:").replace("# - f2", "- f2")

    assert list(drafted.kinds) == ["site"]
    assert {name: why[: len(SUSPECTS[name][0])] for name, why in drafted.suspects.items()} == {
        name: why for name, (why, _) in SUSPECTS.items()
    }
    assert "cannot know:\n# - Whether each feature is known when the model is asked" in drafted.text
    assert [each.name for each in load_config(put(tmp_path / "restored.yaml", restored)).features.numeric] == ["f2"]


def test_further_outcomes_of_0_and_1_are_suggested_as_tasks_and_never_as_features(tmp_path):
    outcomes = {
        "isShared": lambda r, n, _: int(r.random() < 0.02),
        "shared": lambda r, n, _: r.choice(["no"] * 20 + ["yes", ""]),
        "got it": lambda r, n, click: int(click and r.random() < 0.7),
        "77": lambda r, n, click: int(r.random() < (0.7 if click else 0.005)),
    }
    drafted = draft(tmp_path, rows_with(3000, **outcomes, copy=lambda r, n, click: click, new=lambda r, n, _: n % 2))

    assert (list(drafted.kinds), drafted.suspects, drafted.config.label) == (["new", "site"], {}, "click")
    drafted.take_tasks()
    assert {name: (task.label, task.given) for name, task in drafted.config.tasks.items()} == {
        "click": ("click", None),
        "shared": ("isShared", None),
        "shared_3": ("shared", None),
        "got_it": ("got it", "click"),
        "task_5": ("77", None),
    }
    assert all(counts.positives for counts in drafted.convert().manifest.labels.values())


def test_reactions_of_the_past_are_features(tmp_path):
    names = ["like_count", "avg_watch_seconds", "clicked_before", "play_time_7d"]

    assert list(draft(tmp_path, rows_with(**dict.fromkeys(names, lambda r, n, _: r.random()))).kinds) == [
        *names,
        "site",
    ]


def test_a_strong_feature_and_a_rare_id_are_not_taken_for_leaks(tmp_path):
    rows = rows_with(score=lambda r, n, click: r.gauss(1.5 * click, 1), item=lambda r, n, _: f"i{r.randrange(2000)}")

    assert list(draft(tmp_path, rows).kinds) == ["score", "site", "item"]


def test_a_slot_that_is_seldom_clicked_is_not_taken_for_a_step_of_a_funnel(tmp_path):
    rows = rows_with(6000, slot=lambda r, n, click: "low" if r.random() < (0.03 if click else 0.4) else "top")

    assert list(draft(tmp_path, rows).kinds) == ["site", "slot"]


def test_a_few_rows_are_not_taken_to_prove_anything(tmp_path):
    drafted = draft(tmp_path, "id,user,price,country,click\n1,ann,1.5,fr,1\n2,bob,2,fr,0\n")

    assert list(drafted.kinds) == ["price", "user", "country"]


@pytest.mark.parametrize("write", [json_lines, lambda rows: parquet(pa.Table.from_pylist(rows)), tfrecord, as_csv])
def test_every_format_gives_the_same_features(tmp_path, write):
    rows = rows_with(
        price=lambda r, n, _: r.random(),
        item_id=lambda r, n, _: r.randrange(9),
        tags=lambda r, n, _: r.sample(WORDS, r.randrange(3)),
    )

    drafted = draft(tmp_path, write(rows))

    assert drafted.kinds == {"price": "numeric", "site": "categorical", "item_id": "categorical", "tags": "multi_hot"}
    assert column(drafted.convert(), "tags") == [row["tags"] for row in rows]


def test_names_and_values_stay_text_in_yaml_and_comments(tmp_path):
    names = ["no", "007", "null", "a: b", "#c", "${HOME}", "*", 'it\'s "x"', "{é}", "x\nworkdir: y", "a\u2028b", "😀"]
    makers = dict.fromkeys(names, lambda r, n, _: r.choice("abc"))
    makers["tags"] = lambda r, n, _: r.choice(["a\nregistry: z|b", "a\x85name: z|c"])
    makers["same\nweight: w"] = lambda r, n, _: 1

    drafted = draft(tmp_path, rows_with(**makers), name="we[i]rd {day} #1 ${HOME}/x\ny.csv")

    assert list(drafted.kinds) == ["site", *names, "tags"]
    assert drafted.config.model_fields_set == {"name", "source", "label", "features"}
    assert drafted.convert().manifest.rows.kept == 600


def test_a_log_without_any_feature_says_why(tmp_path):
    with pytest.raises(PermanentError, match=r"no column that makes a feature(.|\n)*'site': the same in every row"):
        draft(tmp_path, rows_with(site=lambda r, n, _: "a"))
