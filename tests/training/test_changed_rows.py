"""Checkpoints that hold only the rows that differ from their parent's."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from daybreak.errors import PermanentError, TransientError
from daybreak.export.scorer import SavedModelScorer
from daybreak.storage.uris import locate
from daybreak.training.checkpoint import read_index
from tests.encoded import encoded
from tests.training.jobs import FEATURES, columns, examples, job_for, logits, train, trained_here

pytestmark = [pytest.mark.slow, pytest.mark.full]
ROWS = pa.table(columns(200, seed=5))


def few_users(data, tables):
    """The next day's examples, which have four of the 40 users and one new one."""
    users = np.array(["1", "2", "3", "4", "new"])[np.arange(1011) % 5]
    return encoded(data.run.parent, columns(seed=1) | {"user": users}, FEATURES, data, tables=tables)


def two_days(work, tables, **settings):
    first = examples(work, tables=tables)
    trained_here(parent := job_for(first, tables=tables, **settings))
    second = few_users(first, tables)
    return second, job_for(second, parent, tables=tables, **settings)


def stored_rows(job, table):
    (chain,) = (each for each in read_index(job.output / "checkpoint").basis.chains if each.name == table)
    return [link.entries for link in chain.links]


@pytest.mark.parametrize(
    ("settings", "links"),
    [
        ({"watched": 100}, [42, 5]),
        ({"penalty": None}, [42, 5]),
        ({"optimizer": "global_adam"}, [42, 41]),
    ],
)
def test_a_day_stores_the_rows_that_its_optimizer_has_moved(tmp_path, settings, links):
    (data, inside), (_, beside) = (two_days(locate(tmp_path), tables, **settings) for tables in ("inside", "beside"))
    trained_here(inside)
    trained_here(beside)

    assert stored_rows(beside, "user") == links
    np.testing.assert_array_equal(logits(beside, data), logits(inside, data))


def test_a_day_in_s3_that_is_killed_and_resumed_on_other_ranks_equals_an_unbroken_one(
    tmp_path, bucket, plant, monkeypatch
):
    monkeypatch.setattr("daybreak.training.fit.SMALL_MODEL_VALUES", 0)
    settings = {"optimizer": "rowwise_adagrad", "checkpoint_every_steps": 7}
    (_, unbroken), (_, job) = two_days(locate(tmp_path), "inside", **settings), two_days(bucket, "beside", **settings)
    trained_here(unbroken)

    def placed(attempt, **placement):
        return job.model_copy(
            update={"attempt": attempt, "train": job.train.model_copy(update={"placement": placement, "workers": 2})}
        )

    plant("os.kill(os.getpid(), signal.SIGKILL)", ("step", 9))
    with pytest.raises(TransientError, match="Rank 1 died"):
        train(placed("killed", user="rows", item="columns"))
    plant("pass")
    found = train(resumed := placed("resumed", user="columns", item="rows", tags="whole"))

    assert (found.resumed_at_step, stored_rows(resumed, "user")) == (7, [42, 5])
    assert not any("sparse" in name for name in found.files)
    scores = [SavedModelScorer(each.output).score(ROWS) for each in (resumed, unbroken)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def custom(data, function, tables):
    job = job_for(data, model={"kind": "custom", "build": f"custom_models:{function}"}, tables=tables)
    trained_here(job := job.model_copy(update={"code_folder": str(Path(__file__).parents[1] / "models")}))
    return SavedModelScorer(job.output).score(ROWS)


@pytest.mark.parametrize("function", ["plain", "two_layers"])
def test_a_custom_model_scores_the_same_with_its_tables_beside(tmp_path, function):
    scores = [custom(examples(locate(tmp_path), tables=tables), function, tables) for tables in ("inside", "beside")]

    np.testing.assert_allclose(*scores, atol=1e-6)


def test_a_custom_model_that_looks_up_ids_of_its_own_making_is_refused(tmp_path):
    with pytest.raises(PermanentError, match=r"by the features' own ids.*export\.tables: inside"):
        custom(examples(locate(tmp_path), tables="beside"), "own_ids", "beside")
