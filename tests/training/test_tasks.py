"""Networks that learn several labels at once."""

import numpy as np
import pyarrow as pa
import pytest

from daybreak.config.tasks import TaskConfig
from daybreak.errors import PermanentError
from daybreak.export.scorer import SavedModelScorer
from daybreak.models.kinds import NETWORKS
from daybreak.storage.uris import locate
from daybreak.tasks.task import ONE_TASK, tasks_of
from tests.encoded import encoded
from tests.training.jobs import job_for, train, trained_here

pytestmark = pytest.mark.slow
DLRM = NETWORKS["dlrm"]
CONFIGS = {
    "click": TaskConfig(label="click"),
    "buy": TaskConfig(label="buy", given="click", loss_weight=2),
    "watch": TaskConfig(label="watch", kind="number"),
}


def world(rows, seed=0):
    """Give features, each task's true mean, and its labels. Watch times have a long tail, and most are 0."""
    random = np.random.default_rng(seed)
    user, item = random.integers(12, size=rows), random.integers(9, size=rows)
    means = {"click": 0.1 + 0.4 * (user % 2) + 0.3 * (item < 3), "watch": 20.0 * (1 + item % 3) * (1 + user // 6)}
    means["buy"] = means["click"] * (after_click := 0.1 + 0.5 * (item % 2))
    labels = {"click": np.int8(random.random(rows) < means["click"])}
    labels["buy"] = labels["click"] * (random.random(rows) < after_click)
    labels["watch"] = means["watch"] * random.lognormal(-0.32, 0.8, rows) * (random.random(rows) < 0.4) / 0.4
    return {"user": user.astype(str), "item": item.astype(str)}, means, labels


ROWS, MEANS, _ = world(2000, seed=1)


def examples(work, names, rows=1000, unit=1, **options):
    """Encode rows in which only every second purchase is known."""
    features, _, labels = world(rows)
    labels |= {"buy": pa.array(labels["buy"], mask=np.arange(rows) % 2 == 0), "watch": unit * labels["watch"]}
    tasks = tasks_of({name: CONFIGS[name] for name in names})
    columns = features | {task.label_column: labels[task.name] for task in tasks}
    return encoded(work, columns, {"categorical": ["user", "item"]}, tasks=tasks, **options)


def predictions(job, **changes):
    trained_here(job := job.model_copy(update=changes))
    return SavedModelScorer(job.output).predict(pa.table(ROWS))


@pytest.fixture
def work(tmp_path):
    return locate(tmp_path)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ({}, {"epochs": None, "negative_rate": 0.5}),
        ({"kind": "dcnv2", "experts": 3}, {"tables": "beside", "format": "tfrecord"}),
        pytest.param({"experts": 2}, {"watched": 5000}, marks=pytest.mark.full),
        pytest.param({"kind": "dcnv2", "structure": "parallel", "experts": 2}, {}, marks=pytest.mark.full),
    ],
)
def test_each_output_is_its_tasks_true_mean_and_the_score_is_made_of_them(work, model, settings):
    data = examples(
        work, CONFIGS, 100_000, rate=settings.get("negative_rate", 1), form=settings.get("format", "parquet")
    )

    found = predictions(job_for(data, model=model, batch_size=1024, **settings), score="click + 3 * buy / watch")

    assert list(found) == ["score", "click", "buy", "watch"]
    np.testing.assert_allclose(found["score"], found["click"] + 3 * found["buy"] / found["watch"], rtol=1e-5)
    assert (found["buy"] < found["click"]).all()
    for name, means in MEANS.items():
        assert found[name].mean() == pytest.approx(means.mean(), rel=0.05), name
        assert np.corrcoef(found[name], means)[0, 1] > 0.93, name


@pytest.mark.parametrize("model", [{}, {"kind": "custom", "build": "tests.models.custom_models:with_towers"}])
def test_tasks_come_go_and_move_and_no_other_prediction_changes(work, model):
    """It starts from a config's `label`. Later runs learn next to nothing, so they show where they start."""
    data = examples(work, ["click"])
    job = job_for(data, model=model).model_copy(update={"tasks": ONE_TASK})
    before, alike = predictions(job), {"click": "score"}
    for names in (["watch", "click"], ["watch"]):
        data = examples(work, names, parent=data, unit=len(names))
        job = job_for(data, job, model, learning_rate=1e-9)
        found = predictions(job, alike_tasks=alike)

        for name, earlier in alike.items():
            np.testing.assert_allclose(found[name], before[earlier], rtol=1e-4)
        before, alike = found, {"watch": "watch"}
    assert found["watch"].mean() == pytest.approx(2 * world(1000)[2]["watch"].mean(), rel=0.2)


@pytest.mark.full
def test_neither_the_unit_of_an_amount_nor_the_number_of_ranks_changes_what_is_learnt(work):
    in_seconds = predictions(job_for(examples(work, CONFIGS)))
    train(job := job_for(examples(work, CONFIGS, unit=1000), workers=3, placement={"user": "columns", "item": "rows"}))

    found = SavedModelScorer(job.output).predict(pa.table(ROWS))
    for name, unit in {"click": 1, "buy": 1, "watch": 1000}.items():
        np.testing.assert_allclose(found[name], unit * in_seconds[name], rtol=1e-3)


def test_a_custom_model_gives_named_logits_and_must_have_each_tasks(work):
    model = {"kind": "custom", "build": "tests.models.custom_models:named"}

    found = predictions(job_for(examples(work, ["click", "watch"], 10_000), model=model, learning_rate=0.03))

    assert list(found) == ["score", "click", "watch"]
    assert all(np.corrcoef(found[name], MEANS[name])[0, 1] > 0.85 for name in ("click", "watch"))
    with pytest.raises(PermanentError, match="in a dict with the keys click, buy"):
        trained_here(job_for(examples(work, ["click", "buy"]), model=model))


def test_a_custom_model_predicts_the_mean_of_an_amount_that_is_seldom_above_0(work):
    features, _, labels = world(10_000)
    amounts = labels["watch"] * (np.arange(10_000) % 10 == 0)
    tasks = tasks_of({"watch": CONFIGS["watch"]})
    data = encoded(work, features | {tasks[0].label_column: amounts}, {"categorical": ["user", "item"]}, tasks=tasks)

    found = predictions(job_for(data, model={"kind": "custom", "build": "tests.models.custom_models:named"}))

    assert found["watch"].mean() == pytest.approx(amounts.mean(), rel=0.1)


def test_no_task_moves_anothers_biases_and_a_slow_one_moves_only_its_own(work):
    import tensorflow as tf

    from daybreak.distributed.collectives import Peers
    from daybreak.training.learner import start

    job = job_for(examples(work, CONFIGS)).model_copy(update={"tasks": tasks_of(CONFIGS, {"buy": 7})})
    network = start(DLRM.build, DLRM.prepare(job), Peers())[0].model
    for name, weight in network.weights.items():
        weight.assign_add(tf.fill(weight.shape, 0.1 * name.startswith("top")))
    embeddings = tf.Variable(np.random.default_rng(0).random((5, 2, 6), np.float32))

    with tf.GradientTape(persistent=True) as tape:
        logits = network.logits(tf.zeros([5, 0]), tf.identity(embeddings), training=True)

    moved = {name: np.flatnonzero(np.any(tape.gradient(each, embeddings), (0, 1))) for name, each in logits.items()}
    assert {name: list(columns) for name, columns in moved.items()} == {
        "click": [0, 3, 4, 5],
        "buy": [1],
        "watch": [2, 3, 4, 5],
    }
