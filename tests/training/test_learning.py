"""Training's options and its starts, on one rank."""

from datetime import timedelta
from functools import cache

import numpy as np
import pytest

from daybreak.config.training import TrainConfig
from daybreak.errors import PermanentError
from daybreak.loading.batch import batch_of
from daybreak.models.kinds import NETWORKS
from daybreak.storage.uris import locate
from daybreak.training.epochs import default_epochs
from daybreak.training.schedule import rate_share
from tests.encoded import DAY, encoded
from tests.training.jobs import FEATURES, columns, examples, job_for, logits, restored, trained_here


@pytest.fixture
def work(tmp_path):
    return locate(tmp_path)


def test_the_rate_warms_up_holds_decays_and_stays_down():
    config = TrainConfig(warmup_steps=4, decay_start_step=6, decay_steps=4, decay_power=2, final_rate_share=0)

    assert [rate_share(config, step, 20) for step in (0, 3, 6, 8, 10, 19)] == [0.25, 1, 1, 0.25, 0, 0]


def test_only_a_fresh_model_on_small_data_with_common_ids_gets_a_second_epoch():
    cases = [(80_000, 3000, True), (80_000, 3000, False), (80_000, 50_000, True), (10**7, 3000, True)]

    assert [default_epochs(*case) for case in cases] == [2, 1, 1, 1]


def started(job):
    from daybreak.distributed.collectives import Peers
    from daybreak.training.learner import start

    kind = NETWORKS[job.model.kind]
    return start(kind.build, kind.prepare(job).model_copy(update={"resume_from": None}), Peers())[0]


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    @cache
    def trained(penalty):
        data = examples(locate(tmp_path_factory.mktemp("parent")))
        trained_here(job := job_for(data, penalty=penalty))
        return data, job

    return trained


@pytest.mark.slow
class TestOnOneRank:
    @pytest.mark.parametrize("model", [{}, {"kind": "dcnv2", "cross_rank": 3, "structure": "parallel"}])
    def test_a_warm_start_with_a_new_feature_and_new_ids_begins_where_its_parent_stopped(self, work, model):
        first = examples(work)
        trained_here(parent := job_for(first, model=model))
        rows = columns() | {"added": columns(seed=1)["user"], "extra": np.arange(1011.0)}
        features = FEATURES | {"numeric": ["extra", "price"], "categorical": ["added", "item", "user"]}
        second = encoded(work, rows, features, first)
        state, batch = started(job_for(second, parent, model)), batch_of(second.table(), second.schema)

        found = state.model(batch.dense, batch.ids, batch.bags)["score"]
        np.testing.assert_allclose(found, logits(parent, first), atol=1e-5)
        assert int(state.steps) == 16

    @pytest.mark.parametrize(
        ("before", "after", "expected"), [("off", "auto", None), ("off", 5, 5), (7, "auto", 7), (7, "off", None)]
    )
    def test_a_change_of_penalty_keeps_the_weights_and_auto_inherits_it(self, work, parents, before, after, expected):
        first, parent = parents(before)
        second = encoded(work, columns(), FEATURES, first)
        state, batch = started(job_for(second, parent, penalty=after)), batch_of(second.table(), second.schema)
        ((group, shard),) = state.model.layers[0].shards("user")

        assert state.penalty == expected
        np.testing.assert_allclose(state.model(*batch[2:])["score"], logits(parent, first), atol=1e-5)
        assert group.read(shard, np.arange(2, 9), 1).any() == (after == "auto")  # another rule's state means nothing

    def test_a_reused_row_starts_afresh_with_its_optimizer_state_and_others_carry_on(self, work):
        features = {"categorical": [{"name": "id", "max_age_days": 2}]}
        first = encoded(work, {"id": list("aaabb") * 20, "other": list("xy") * 50}, {"categorical": ["id", "other"]})
        trained_here(parent := job_for(first))
        second = encoded(work, {"id": list("aaaccdd")}, features, first, DAY + timedelta(3))
        fresh = encoded(work, {"id": list("aaaccdd")}, features)

        def slots(job):
            ((group, shard),) = started(job).model.layers[0].shards("id")
            return np.array([group.read(shard, np.array([2, 3, 4]), slot) for slot in range(2)])

        warm, anew = slots(job_for(second, parent)), slots(job_for(fresh))
        np.testing.assert_array_equal(warm[:, 1:], anew[:, 1:])
        assert (warm[:, 0] != anew[:, 0]).all()

    def test_a_loss_that_is_not_finite_publishes_nothing(self, work):
        job = job_for(examples(work), optimizer="sgd", learning_rate=1e20)

        with pytest.raises(PermanentError, match=r"The loss of step \d+ is (nan|inf). Lower the learning rate"):
            trained_here(job)
        assert not list(job.output.walk())

    def test_clipping_bounds_a_step_over_all_weights(self, work):
        job = job_for(examples(work), optimizer="sgd", learning_rate=1, batch_size=2000, clip_norm=0.01)
        before = started(job)
        trained_here(job)
        after = restored(job)
        pairs = zip(*(each.model.variables for each in (before, after)), strict=True)

        assert np.sqrt(sum(np.sum((a.numpy() - b.numpy()) ** 2) for a, b in pairs)) == pytest.approx(0.01, rel=1e-3)

    @pytest.mark.full
    def test_xla_and_mixed_precision_learn_the_same_and_an_overflow_only_lowers_the_scale(self, work, monkeypatch):
        from daybreak.training import checkpoint, step

        data = [examples(work) for _ in range(4)]
        options = [{}, {"xla": True}, {"mixed_precision": True}, {"mixed_precision": True}]
        plain, compiled, mixed, overflowing = (
            job_for(d, optimizer="sgd", **o) for d, o in zip(data, options, strict=True)
        )
        for job in (plain, compiled, mixed):
            trained_here(job)
        monkeypatch.setattr(step, "FIRST_LOSS_SCALE", 2.0**26)
        trained_here(overflowing)
        index = checkpoint.read_index(overflowing.output / "checkpoint")

        np.testing.assert_allclose(logits(compiled, data[0]), logits(plain, data[0]), atol=1e-4)
        np.testing.assert_allclose(logits(mixed, data[0]), logits(plain, data[0]), atol=0.02)
        assert 0 < index.steps < 16
        assert index.loss_scale[0] == 2.0 ** (26 - (16 - index.steps))

    def test_early_stopping_keeps_the_best_epoch_and_tensorboard_shows_it(self, work):
        import tensorflow as tf

        data = examples(work)
        job = job_for(data, watched=300, epochs=40, early_stopping={"patience": 2}, learning_rate=0.03)
        result, watched = trained_here(job), data.table()[-300:]
        z, labels = logits(job, data)[-300:], np.asarray(watched["__label"])
        (log,) = (data.run / "tensorboard").walk()
        values = [
            value for event in tf.compat.v1.train.summary_iterator(log.location.uri) for value in event.summary.value
        ]

        assert np.argmin(result.watched_losses) == len(result.watched_losses) - 3
        assert sum(result.rows_by_rank) == 711 * len(result.watched_losses)
        loss = np.average(np.logaddexp(0, z) - labels * z, weights=np.asarray(watched["__weight"]))
        assert loss == pytest.approx(min(result.watched_losses), rel=1e-5)
        assert [each.simple_value for each in values if each.tag == "watched_loss"] == pytest.approx(
            result.watched_losses
        )
        assert {"loss", "learning_rate", "rows_per_second", "input_wait"} < {each.tag for each in values}

    @pytest.mark.parametrize(
        ("setting", "gpus", "expected"), [("auto", 0, None), ("auto", 2, 1), ("cpu", 2, None), ("gpu", 4, 1)]
    )
    def test_each_local_rank_takes_its_own_gpu(self, setting, gpus, expected):
        from daybreak.distributed.devices import gpu_index

        assert gpu_index(setting, gpus, local_rank=1, local_ranks=2) == expected
