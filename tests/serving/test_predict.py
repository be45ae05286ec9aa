import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from daybreak.errors import PermanentError
from tests.runs import QUICK, Project, day, logged


def scored(project, text, *overrides, version=None):
    file = project.folder / "request.csv"
    file.write_text(text)
    return project.predict(file, *overrides, version=version).to_pylist()


def test_predictions_are_those_that_the_model_was_judged_by(two_days):
    rows, result = logged(2).rows, two_days.results[1]
    scores = two_days.predict(two_days.folder / f"logs/{day(2)}/part.csv")
    newest = slice(-result.rows.holdout, None)

    assert roc_auc_score(np.asarray(rows["click"])[newest], np.asarray(scores)[newest]) == pytest.approx(
        result.metrics.auc
    )


def test_each_row_gets_a_line_in_order_and_an_unreadable_one_no_score(project):
    scores = scored(project, "item,user,price,tags\ni1,u1,5,t1|t2\ni1,u1,abc,t1\ni1\nnew,,,\ni1,u1,5,t2|t1\n")

    assert [score is not None for score in scores] == [True, False, False, True, True]
    assert scores[0] == pytest.approx(scores[4])
    assert scores[0] != scores[3]


def test_a_file_without_a_header_may_lack_the_label(project):
    columns = "source.columns=[click, item, user, price, tags]"

    assert scored(project, "i1,u1,5,t1\n", columns) == scored(project, "1,i1,u1,5,t1\n", columns) != [None]


def test_an_older_version_can_be_named(project):
    text = "item,user,price,tags\ni1,u1,5,t1\n"

    assert scored(project, text, version=project.first) != scored(project, text, version=project.second)
    with pytest.raises(PermanentError, match="has no version 'nope'"):
        scored(project, text, version="nope")


def test_a_missing_input_is_an_error_and_not_a_missing_value(project):
    with pytest.raises(PermanentError, match="has no column 'price'"):
        scored(project, "item,user,tags\ni1,u1,t1\n")


@pytest.mark.slow
def test_a_joined_column_may_be_derived_under_its_own_name_and_is_fitted_anew_when_that_changes(tmp_path, cluster):
    source = {"path": "logs/{day}/*.csv", "joins": [{"path": "users.csv", "key": "user"}], "derive": {"age": "age + 0"}}
    features = {"numeric": [{"name": "age", "transform": "standardise"}], "categorical": ["item"]}
    project = Project(tmp_path, days=2, source=source, features=features, model=QUICK)
    (tmp_path / "users.csv").write_text("user,age\n" + "".join(f"u{number},{20 + number}\n" for number in range(50)))
    project.run(1, cluster=cluster)
    second = project.run(2, "source.derive.age=age / 100", cluster=cluster)
    schema = json.loads((project.registry.folder(second.version) / "features/schema.json").read())

    assert second.parent
    assert 0.2 < schema["inputs"][0]["mean"] < 0.7
    assert len(set(scored(project, "user,item\nu1,i1\nu40,i1\n")) - {None}) == 2
