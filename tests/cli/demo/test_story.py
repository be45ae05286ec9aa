import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from daybreak.cli.demo.logs import best_auc
from tests.runs import logged
from tests.support import daybreak_json


def test_the_logs_follow_their_true_rates_and_bring_new_ids():
    first, later = logged(1, rows=20_000), logged(4, rows=20_000)
    clicks = np.asarray(first.rows["click"])

    assert clicks.mean() == pytest.approx(first.true_rates.mean(), abs=0.01)
    assert best_auc(first, 5000) == pytest.approx(roc_auc_score(clicks[-5000:], first.true_rates[-5000:]))
    assert set(later.rows["user"].to_pylist()) - set(first.rows["user"].to_pylist())


@pytest.mark.full
def test_the_demo_declines_the_bad_day_and_recovers(tmp_path):
    result = daybreak_json("demo", tmp_path)
    good = [each for each in result["days"] if each["logs"] == "good"]

    assert [each["status"] for each in result["days"]] == ["promoted"] * 3 + ["held", "promoted"]
    assert all(each["best_auc"] - 0.06 < each["auc"] < each["best_auc"] for each in good)
    assert daybreak_json("models", result["config"])["champion"].startswith(good[-1]["day"])
