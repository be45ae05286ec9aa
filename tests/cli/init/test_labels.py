"""Choosing the label."""

import pytest

from daybreak.errors import PermanentError
from tests.cli.init.drafting import as_csv, draft, rows_with


def coin(rng, number, click):
    return rng.randrange(2)


def test_the_label_is_found_by_name_among_other_flags(tmp_path):
    drafted = draft(tmp_path, rows_with(click=None, ever_clicked_before=coin, mobile=coin, isClick=coin))

    assert drafted.config.label == "isClick"


def test_with_several_likely_columns_the_user_chooses(tmp_path):
    rows = rows_with(click=None, mobile=coin, won=coin)

    with pytest.raises(PermanentError, match="--label from: mobile, won"):
        draft(tmp_path, rows)
    assert draft(tmp_path, rows, label="Won").config.label == "won"


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ([1, 2, 3, 4, 4, 5], "outcome > 3"),
        ([0, 0, 0, 1, 7], "outcome > 0"),
        ([-1, -1, 1], "outcome > 0"),
        (["view", "view", "cart", "purchase"], "outcome = 'purchase'"),
        (["yes", "no"], "outcome"),
    ],
)
def test_a_rating_a_count_or_a_word_becomes_sql(tmp_path, values, label):
    drafted = draft(tmp_path, rows_with(click=None, outcome=lambda r, n, _: r.choice(values)))

    assert drafted.config.label == label
    assert list(drafted.kinds) == ["site"]


@pytest.mark.slow
def test_a_label_in_sql_keeps_its_name_and_value_as_text(tmp_path, cluster):
    name, rare = "what `it` did", "it's \\ ${java.version}' or '1"
    rows = rows_with(click=None, **{name: lambda r, n, click: rare if click else "nothing"})

    clean = draft(tmp_path, rows, label=name).convert(cluster)

    assert clean.manifest.positives == sum(row[name] == rare for row in rows)


@pytest.mark.parametrize(("asked", "name"), [(None, "label"), ("1", "c1"), ("c1", "c1"), ("click", "click")])
def test_without_a_header_the_label_is_found_numbered_or_named(tmp_path, asked, name):
    drafted = draft(tmp_path, as_csv(rows_with(mobile=coin), header=False), label=asked)

    assert (drafted.config.label, drafted.config.source.columns) == (name, (name, "c2", "c3"))
    assert drafted.convert().manifest.rows.kept == 600


@pytest.mark.parametrize(("asked", "message"), [("clik", "Did you mean 'click'"), ("site", "3 different values")])
def test_a_column_that_cannot_be_the_label_is_refused(tmp_path, asked, message):
    with pytest.raises(PermanentError, match=message):
        draft(tmp_path, rows_with(), label=asked)
