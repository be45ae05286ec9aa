"""The metrics of amounts, and the gate and the second look with several tasks."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import somersd
from sklearn.metrics import d2_tweedie_score, roc_auc_score, root_mean_squared_error

from benchmarks.gate import Amounts
from daybreak.config.gate import GateConfig
from daybreak.config.tasks import TaskConfig
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.gate import judge
from daybreak.evaluation.metrics import Estimate, Evaluation, Metrics
from daybreak.evaluation.second_look import Look, bad_champion, collapsed_days
from daybreak.spark import InlineCluster
from daybreak.storage.artifacts import unique_name
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate
from daybreak.tasks.task import tasks_of
from tests.evaluation.test_gate import found
from tests.runs import day

WATCH = {"watch": TaskConfig(label="seconds", kind="number")}
MODELS = ["candidate", "champion"]


def evaluated(folder, columns, tasks=WATCH, files=1, cluster=None, config=None, **keys):
    table, written = pa.table(columns), [locate(folder) / unique_name(".parquet") for _ in range(files)]
    for file, rows in zip(written, np.array_split(np.arange(len(table)), files), strict=True):
        write_table(file, table.take(rows))
    return evaluate(cluster or InlineCluster(), written, MODELS, config or GateConfig(), tasks=tasks_of(tasks), **keys)[
        0
    ]


def amounts(rows, seed=0, loss=0):
    table = Amounts(loss).holdout(np.random.default_rng(seed), rows)
    return {name: np.asarray(table[name]).copy() for name in table.column_names}


def concordance(labels, scores, weights):
    """By its definition, over all pairs."""
    pairs = np.outer(weights, weights) * (labels[:, None] > labels)
    return (pairs * (1 + np.sign(scores[:, None] - scores))).sum() / 2 / pairs.sum()


@pytest.mark.parametrize("shape", [lambda y: y, np.ceil, lambda y: 1000 + y], ids=["tail", "counts", "no zeros"])
def test_weighted_metrics_of_amounts_equal_scikit_learns(tmp_path, shape):
    rows = amounts(3000)
    labels, scores, weights = shape(rows["label"]), rows["candidate"], np.random.default_rng(1).exponential(size=3000)
    ours = evaluated(tmp_path, rows | {"label": labels, "weight": weights}, files=3).candidate

    assert ours.rmse == pytest.approx(root_mean_squared_error(labels, scores, sample_weight=weights))
    assert ours.deviance == pytest.approx(
        1 - d2_tweedie_score(labels, np.float64(scores), sample_weight=weights, power=1)
    )
    assert ours.calibration == pytest.approx(weights @ scores / (weights @ labels))
    assert ours.concordance == pytest.approx(concordance(labels, scores, weights), abs=0.001)
    assert (ours.auc, ours.logloss, ours.ne, ours.pr_auc) == (None,) * 4


def test_concordance_is_somers_d_rescaled_and_for_two_values_the_auc(tmp_path):
    rows = amounts(300)
    labels, scores = np.ceil(rows["label"]).clip(max=5), rows["candidate"].round(1)

    counts, flags = (
        evaluated(tmp_path, rows | {"label": each, "candidate": scores}) for each in (labels, 7.0 * (labels > 0))
    )

    assert counts.candidate.concordance == pytest.approx((1 + somersd(labels, scores).statistic) / 2)
    assert flags.candidate.concordance == pytest.approx(roc_auc_score(labels > 0, scores))


def test_paired_intervals_hold_with_a_long_tail_and_many_zeros(tmp_path):
    runs = [evaluated(tmp_path, amounts(3000, seed)) for seed in range(100)]

    for metric in ("concordance", "deviance", "rmse"):
        assert 88 <= sum(run.gain(metric).low < 0 < run.gain(metric).high for run in runs) <= 99, metric
    assert sum(judge(run, GateConfig()).decision == "passed" for run in runs) >= 85


def test_one_huge_amount_does_not_hide_a_worse_ranking(tmp_path):
    rows = amounts(20_000, loss=0.2)
    rows["label"][0] = rows["label"].sum() / 2

    verdict = judge(evaluated(tmp_path, rows), GateConfig())

    assert verdict.decision == "rejected"
    assert verdict.reasons[0].startswith("watch: Concordance is 0.")


@pytest.mark.parametrize(
    ("changed", "decision", "words"),
    [
        (lambda rows: {"label": rows["label"] + 1e-6}, "passed", "Normalized deviance is 0."),
        (lambda rows: {model: 1.2 * rows[model] - 0.08 for model in MODELS}, "passed", "Normalized deviance is 0."),
        (lambda rows: {"candidate": rows["candidate"] / 3}, "rejected", "times the total"),
        (lambda rows: {"candidate": rows["candidate"] * np.float32("inf")}, "rejected", "not all numbers"),
        (lambda rows: {"label": 0 * rows["label"]}, "held", "0 amounts above 0 and 5,000 of 0"),
        (lambda rows: {"label": 0 * rows["label"] + 3}, "held", "are the same"),
    ],
    ids=["no zeros", "below zero", "too low", "overflow", "all zeros", "all alike"],
)
def test_a_model_of_amounts_alone_is_judged_without_an_auc(tmp_path, changed, decision, words):
    rows = amounts(5000)
    verdict = judge(evaluated(tmp_path, rows | changed(rows)), GateConfig())

    assert verdict.decision == decision
    assert words in " ".join(verdict.reasons)
    assert "AUC" not in " ".join(verdict.reasons)


@pytest.mark.parametrize("where", ["inline", pytest.param("spark", marks=pytest.mark.slow)])
def test_each_task_is_measured_on_the_rows_that_have_its_label(tmp_path, request, where):
    rows, random = amounts(900), np.random.default_rng(1)
    clicks, (no_click, no_watch, is_phone) = rows["label"] > 0, random.random((3, 900)) < 0.3
    columns = {
        "label": pa.array(np.int8(clicks), mask=no_click),
        "label:watch": pa.array(rows["label"], mask=no_watch),
        "label:buy": pa.nulls(900, pa.int8()),
        "weight": rows["weight"],
        "slice:device": np.where(is_phone, "phone", "laptop"),
        "group": np.arange(900, dtype=np.uint64) % 30,
        "candidate:watch": rows["candidate"],
    } | {f"{model}{task}": rows[model] / (1 + rows[model]) for model in MODELS for task in ("", ":buy")}
    tasks = {"click": TaskConfig(label="a"), **WATCH, "buy": TaskConfig(label="b")}
    cluster, config = where == "spark" and request.getfixturevalue("cluster"), GateConfig(slices="device", group_by="u")

    click, watch, buy = evaluated(tmp_path, columns, tasks, 3, cluster, config, alone=["watch"]).by_task.values()

    assert (click.rows, watch.rows, buy.rows) == ((~no_click).sum(), (~no_watch).sum(), 0)
    assert click.champion.auc == pytest.approx(roc_auc_score(clicks[~no_click], columns["champion"][~no_click]))
    on_phones = [rows[name][is_phone & ~no_watch] for name in ("label", "candidate")]
    assert watch.slices[1].candidate.rmse == pytest.approx(root_mean_squared_error(*on_phones))
    assert click.candidate.group_auc > 0.5
    assert (watch.champion, watch.candidate.group_auc, buy.candidate) == (None, None, Metrics())


def model(*sides, **keys):
    """A sound main task, unless the keys say otherwise, and these side tasks."""
    named = [each.model_copy(update={"task": f"side{at}"}) for at, each in enumerate(sides)]
    return found({}, {}, task="click", side_tasks=named, **keys)


@pytest.mark.parametrize(
    ("evaluation", "decision", "words"),
    [
        (model(found({}, {}), found({"auc": 0.74}, {})), "rejected", "side1: AUC is 0.7400 against the champion's"),
        (model(found({"auc": 0.746}, {})), "passed", "side0: AUC is 0.7460"),
        (model(found({"auc": 0.6}, {}, positives=10)), "passed", "side0: The holdout has 10 positives"),
        (model(Evaluation(rows=0, positives=0, candidate=Metrics())), "passed", "side0: No row of the holdout has"),
        (model(found({"auc": 0.505, "ne": 1.0})), "passed", "not clearly below 0.5"),
        (model(found({"auc": 0.4})), "rejected", "side0: AUC is 0.4000 (0.3922 to 0.4078), clearly below"),
        (model(found({"calibration": 3})), "rejected", "side0: It predicts 3.00"),
        (model(found({"auc": None, "logloss": None}, positives=3)), "rejected", "side0: The candidate's scores"),
        (model(found({"auc": 0.5}, {"auc": 0.5})), "held", "side0: The champion's own AUC fell"),
        (model(found({}, {}), positives=3), "held", "click: The holdout has 3 positives"),
        (model(found({"auc": 0.7}, {}), positives=3), "rejected", "side0: AUC is 0.7000"),
    ],
)
def test_a_clear_loss_on_any_task_rejects_and_only_the_main_task_needs_rows(evaluation, decision, words):
    verdict = judge(evaluation, GateConfig(), model(found()))

    assert verdict.decision == decision
    assert words in " ".join(verdict.reasons)


def test_floors_that_suit_the_main_task_do_not_bar_a_harder_one():
    harder = found({"auc": 0.6, "ne": 0.99})

    assert judge(model(harder), GateConfig(min_auc=0.7, max_ne=0.9)).decision == "passed"


def test_small_losses_on_a_side_task_cannot_add_up():
    earlier = {"side0": [Estimate(value=-0.002, error=0.001)] * 20}
    verdict = judge(model(found({"auc": 0.7499}, {})), GateConfig(), earlier_gains=earlier)

    assert verdict.reasons[0].startswith("side0: Over 21 models")


@pytest.mark.parametrize("tasks", [1, 4, 8])
def test_a_candidate_at_the_limit_on_every_task_is_stopped_one_time_in_ten(tasks):
    def stopped(changes):
        main, *sides = (found({"auc": 0.748 + each}, {}, task=f"t{at}") for at, each in enumerate(changes))
        return judge(main.model_copy(update={"side_tasks": sides}), GateConfig()).decision != "passed"

    assert np.mean(list(map(stopped, np.random.default_rng(0).normal(0, 0.001, (800, tasks))))) == pytest.approx(
        0.1, abs=0.03
    )


def test_the_second_look_sees_a_loss_or_a_collapse_on_a_side_task():
    def looks(auc):
        return [Look(day=day(1), version="b", predecessor="a", found=model(found({"auc": auc}, {})))]

    assert bad_champion(["a", "b"], looks(0.748), most_loss=0.005) is None
    assert "its AUC for side0 differs" in bad_champion(["a", "b"], looks(0.74), most_loss=0.005).reason
    assert not collapsed_days(looks(0.74), model(found()), share=0.6)
    assert collapsed_days(looks(0.5), model(found()), share=0.6)[day(1)].task == "side0"
