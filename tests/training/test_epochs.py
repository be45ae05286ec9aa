"""How a first run chooses its epochs and penalty."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from daybreak.config.training import TrainConfig
from daybreak.loading.shards import plan_shards
from daybreak.models.kinds import kind_of
from daybreak.storage.uris import locate
from daybreak.training.epochs import AGAIN, FIRST, LAST, LOOSENING, TABLES_AGAIN, fixed_epoch, plan_search
from tests.encoded import encoded
from tests.training.jobs import job_for, logits, train, trained_here

LOOSER, DENSE = replace(TABLES_AGAIN, penalty_factor=LOOSENING), replace(AGAIN, starts_from_best=True)


def search(rows=100_000, table_rows=1000, chooses_penalty=True, batch_size=None):
    return plan_search(plan_shards([rows], 24, batch_size), table_rows, chooses_penalty)


def epochs(found, losses):
    return [found.next_epoch(losses[:done]) for done in range(len(losses) + 1)]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        pytest.param([0.5, 0.51, 0.52], [TABLES_AGAIN, DENSE, LAST], id="nothing helps"),
        pytest.param([0.5, 0.5, 0.45, 0.46, 0.47], [TABLES_AGAIN, LOOSER, TABLES_AGAIN, DENSE, LAST], id="late tastes"),
        pytest.param([0.5] * 6, [TABLES_AGAIN, LOOSER, LOOSER, LOOSER, DENSE, LAST], id="flat"),
        pytest.param([0.5, 0.51, 0.4, 0.3, 0.3], [TABLES_AGAIN, DENSE, AGAIN, AGAIN, LAST], id="dense layers help"),
    ],
)
def test_a_search_goes_on_through_a_stall_and_turns_back_at_a_setback(losses, expected):
    assert epochs(search(), losses) == [FIRST, *expected]


def test_a_search_keeps_a_given_penalty_and_passes_over_tables_that_are_not_there():
    assert search(chooses_penalty=False).next_epoch([0.5, 0.5]) == TABLES_AGAIN
    assert search(table_rows=0).next_epoch([0.5]) == AGAIN


def test_a_search_that_always_gains_ends_at_its_bound_and_gives_the_dense_layers_a_turn():
    found = epochs(search(), [0.9**done for done in range(12)])

    assert found == [FIRST, *[TABLES_AGAIN] * 8, DENSE, AGAIN, AGAIN, LAST]


def test_only_data_of_a_middle_size_is_searched_and_the_larger_the_less():
    assert [search(rows).most_epochs for rows in (5000, 900_000, 1_900_000)] == [12, 4, 2]
    assert [search(4999), search(2_100_000), search(table_rows=10**7), search(batch_size=10**6)] == [None] * 4


def test_a_row_counts_once_however_many_epochs_there_are():
    config = TrainConfig(epochs=4)
    for is_fresh in (True, False):
        evidence = 0
        for epoch in (fixed_epoch(config, number, is_fresh) for number in range(4)):
            evidence = evidence * epoch.kept + epoch.weight
        assert evidence == 1


def tastes(work, seed=0, parent=None):
    """Each of 150 users likes one half of 50 items. No user or item is better than another."""
    random = np.random.default_rng(seed)
    user, item = random.integers(150, size=6000), random.integers(50, size=6000)
    labels = np.int8(random.random(6000) < expit(1.5 * (-1.0) ** (user + item) - 1))
    rows = {"user": user.astype(str), "item": item.astype(str), "price": random.random(6000), "__label": labels}
    return encoded(work, rows, {"numeric": ["price"], "categorical": ["user", "item"]}, parent)


def searching(data, parent=None, **settings):
    return job_for(data, parent, epochs=None, batch_size=256, **settings)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    data = tastes(locate(tmp_path_factory.mktemp("unbroken")))
    return data, (job := searching(data)), trained_here(job)


@pytest.mark.slow
class TestASearch:
    def test_it_finds_hidden_tastes_and_learns_the_watched_rows_last(self, unbroken, tmp_path):
        data, job, result = unbroken
        later = tastes(locate(tmp_path), seed=1, parent=data)
        found, labels = logits(job, later), np.asarray(later.table()["__label"])

        assert roc_auc_score(labels, found) > 0.75  # the truth has 0.79, and regression 0.5
        assert expit(found).mean() == pytest.approx(labels.mean(), rel=0.05)
        assert result.rows_by_rank == [5400 * len(result.watched_losses) + 600]

    def test_a_child_makes_one_pass(self, unbroken, tmp_path):
        data, parent, _ = unbroken
        child = kind_of(parent.model).prepare(searching(tastes(locate(tmp_path), seed=1, parent=data), parent))

        assert (child.search, child.steps) == (None, child.shards.steps)

    @pytest.mark.full
    def test_killed_at_every_kind_of_place_it_ends_as_an_unbroken_one(self, unbroken, tmp_path, monkeypatch):
        from daybreak.training.learner import NetworkLearner

        expected_data, expected_job, expected = unbroken
        data, learn = tastes(locate(tmp_path)), NetworkLearner.learn
        places = [22, 3 * 22 + 5, expected.steps - 4, expected.steps - 1]  # an epoch has 22 steps, and the last 3

        def dying(learner, batch, step):
            if places and step == places[0]:
                raise KeyboardInterrupt(places.pop(0))
            return learn(learner, batch, step)

        monkeypatch.setattr(NetworkLearner, "learn", dying)
        while places:
            with pytest.raises(KeyboardInterrupt):
                trained_here(searching(data, checkpoint_every_steps=1))
        for _ in range(2):  # the second finds all done
            found = trained_here(job := searching(data))
            assert found.watched_losses == pytest.approx(expected.watched_losses, abs=1e-6)
            np.testing.assert_allclose(logits(job, data), logits(expected_job, expected_data), atol=1e-5)

    @pytest.mark.full
    def test_ranks_with_sharded_tables_choose_what_one_does(self, unbroken, tmp_path):
        expected_data, expected_job, expected = unbroken
        data = tastes(locate(tmp_path))
        found = train(job := searching(data, workers=2, placement={"user": "rows", "item": "columns"}))

        assert found.watched_losses == pytest.approx(expected.watched_losses, abs=1e-4)
        np.testing.assert_allclose(logits(job, data), logits(expected_job, expected_data), atol=1e-2)
