"""What training does on a GPU, as far as that can be shown without one."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from daybreak.distributed.rank import Assignment
from daybreak.errors import PermanentError
from daybreak.loading.batch import batch_of
from daybreak.models.kinds import kind_of
from daybreak.storage.uris import locate
from daybreak.training.job import Position
from tests.distributed.logical_gpus import with_gpus
from tests.docs.pages import ROOT
from tests.training.jobs import examples, job_for, launch, logits, richer_examples, train, trained_here

pytestmark = pytest.mark.slow
MOST_BYTES = 1024
"""Between the host and the GPU in a step, whatever the size of its batch. docs/training.md states it."""
SHAPE_BYTES = 32
"""A shape, or a count for each rank. The batch has so few distinct ids that a tensor of them would fit in the total."""
EVERY_PLACEMENT = {"user": "rows", "item": "columns", "tags": "replicated"}


@pytest.fixture
def data(tmp_path):
    return examples(locate(tmp_path))


@pytest.fixture
def twin(tmp_path):
    """The same rows in another run, which has no checkpoint to resume from."""
    return examples(locate(tmp_path))


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    """Take the GPU's branches, on this process's CPU."""

    def switch():
        monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda kind: [kind])
        monkeypatch.setattr("daybreak.distributed.devices.GPU", "/CPU:0")

    return switch


def audited(data, ranks=8, **settings):
    """Audit a step of 1,011 rows, so that a single byte for each row would break the bound."""
    import tensorflow as tf

    from daybreak.distributed.collectives import Peers
    from daybreak.training.learner import NetworkLearner
    from tests.training.audit import Echo, audit

    if not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow has no GPU kernels")
    job = job_for(data, **settings)
    kind, work = kind_of(job.model), Assignment(None, Echo() if ranks == 8 else Peers(), None, None, None)
    stepper = NetworkLearner(kind.build, kind.prepare(job), work).stepper
    return audit(stepper._traced_step, batch_of(data.table(), data.schema), np.full(3, 0.1, np.float32))


@pytest.mark.parametrize(
    "settings",
    [
        {"placement": EVERY_PLACEMENT, "optimizer": "rowwise_adagrad", "mixed_precision": True, "clip_norm": 1},
        {"ranks": 1},
        pytest.param({"model": {"kind": "dcnv2"}, "optimizer": "global_adam"}, marks=pytest.mark.full),
        pytest.param({"placement": {"*": "whole"}, "compression": "fp16", "xla": True}, marks=pytest.mark.full),
        pytest.param({"model": {"kind": "custom", "build": "deepfm:build"}}, marks=pytest.mark.full),
    ],
)
def test_every_operation_of_a_step_has_a_gpu_kernel_and_no_rows_pass_through_the_host(
    data, as_if_on_a_gpu, monkeypatch, settings
):
    monkeypatch.syspath_prepend(ROOT / "examples")
    as_if_on_a_gpu()
    found = audited(data, **settings)

    assert found.without_kernel == set()
    assert sum(found.copied.values()) < MOST_BYTES, found.copied
    assert max(found.copied.values()) <= SHAPE_BYTES, found.copied


def test_attention_and_vectors_stay_on_the_gpu_too(tmp_path, as_if_on_a_gpu):
    as_if_on_a_gpu()
    found = audited(richer_examples(locate(tmp_path)), placement=EVERY_PLACEMENT)

    assert found.without_kernel == set()
    assert sum(found.copied.values()) < MOST_BYTES, found.copied
    assert max(found.copied.values()) <= SHAPE_BYTES, found.copied


def test_the_audit_finds_an_operation_without_a_kernel_and_ids_that_pass_through_the_host():
    import tensorflow as tf

    from tests.training.audit import audit

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def careless(ids):
        places = tf.unique(ids).idx + 1
        return tf.gather(ids, places - 1), tf.strings.as_string(ids[:1])

    found = audit(careless, np.arange(1000))

    assert found.without_kernel == {"AsString(int64)"}
    assert sum(found.copied.values()) == 2 * 4000 + 8


def test_the_audit_refuses_a_loop_that_it_cannot_look_into():
    import tensorflow as tf

    from tests.training.audit import audit

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def looping(ids):
        return tf.while_loop(lambda ids: ids[0] < 3, lambda ids: [ids + tf.strings.to_hash_bucket_fast("a", 9)], [ids])

    with pytest.raises(AssertionError, match="while hides operations"):
        audit(looping, np.arange(1000))


def test_the_gpus_branches_learn_what_the_cpus_do(data, twin, as_if_on_a_gpu):
    from daybreak.distributed.launcher import ranks_in_this_process

    on_cpu, on_gpu = (job_for(each, placement=EVERY_PLACEMENT, epochs=2) for each in (data, twin))
    with ranks_in_this_process():
        (expected,) = launch(on_cpu)
        as_if_on_a_gpu()
        (found,) = launch(on_gpu)

    assert found.rows == expected.rows == 2022
    assert found.result["position"]["loss_sums"] == pytest.approx(expected.result["position"]["loss_sums"], rel=1e-5)
    np.testing.assert_allclose(logits(on_gpu, data), logits(on_cpu, data), atol=1e-4)


def test_the_next_batch_is_on_its_way_while_a_step_runs(data, as_if_on_a_gpu):
    from daybreak.distributed.devices import on_device

    whole, is_asked = batch_of(data.table(), data.schema), threading.Event()

    def batches():
        yield whole.rows(0, 5)
        is_asked.set()
        yield whole.rows(5, 5)
        raise PermanentError("A file is damaged.")

    as_if_on_a_gpu()
    arriving = on_device(batches())

    assert next(arriving).ids.numpy().tolist() == whole.ids[:5].tolist()
    assert is_asked.wait(60)
    assert next(arriving).size == 0
    with pytest.raises(PermanentError, match="A file is damaged"):
        next(arriving)


def test_losses_are_read_back_together_and_before_a_checkpoint(tmp_path):
    from daybreak.distributed.collectives import Peers
    from daybreak.training.loop import LoopPlan, Trainer

    taken, read_after, saved = [], set(), []

    class Loss:
        def __float__(self):
            read_after.add(len(taken))
            return 0.5

    learner = SimpleNamespace(
        learn=lambda batch, step: taken.append(step) or {"loss": Loss()},
        has_finished=lambda losses: False,
        save=lambda folder, position: saved.append(sum(position.loss_sums)),
    )
    course = LoopPlan(locate(tmp_path), "attempt", steps=60, epoch_steps=None, checkpoint_every_steps=50)
    trainer = Trainer(course, learner, Position(), Peers(), lambda report: None)
    trainer.run(iter([SimpleNamespace(size=1)] * 60))

    assert (read_after, saved) == ({1, 21, 41, 50, 60}, [25])
    assert trainer.position.loss_sums == (1.0,) * 30


@pytest.mark.parametrize(("steps", "epoch_steps", "every"), [(60, None, 7), (60, 7, 100), (7, None, 100)])
def test_a_loss_that_is_not_finite_is_found_before_anything_is_saved(tmp_path, steps, epoch_steps, every):
    from daybreak.distributed.collectives import Peers
    from daybreak.training.loop import LoopPlan, Trainer

    learner = SimpleNamespace(
        learn=lambda batch, step: {"loss": np.nan if step == 6 else 0.5},
        has_finished=lambda losses: False,
        end_epoch=lambda tick: pytest.fail("The epoch was closed."),
        save=lambda folder, position: pytest.fail("The model was saved."),
    )
    trainer = Trainer(LoopPlan(locate(tmp_path), "a", steps, epoch_steps, every), learner, Position(), Peers(), id)

    with pytest.raises(PermanentError, match="The loss of step 6 is nan"):
        trainer.run(iter([SimpleNamespace(size=1)] * steps))


def test_a_device_that_runs_out_of_memory_is_given_a_remedy():
    import tensorflow as tf

    from daybreak.distributed.rank import _failure

    with pytest.raises(tf.errors.ResourceExhaustedError) as raised:
        tf.function(lambda rows: tf.fill([rows, 2**20], 1.0))(tf.constant(2**30))
    failure = _failure(raised.value)

    assert "train.table_memory_mb" in failure["error"]
    assert "OOM when allocating tensor with shape[1073741824,1048576]" in failure["error"]
    assert not failure["is_secondary"]
    assert _failure(tf.errors.UnknownError(None, None, "Horovod has been shut down."))["is_secondary"]


@pytest.mark.full
def test_two_logical_gpus_take_a_rank_each_and_learn_what_one_cpu_does(data, twin, tmp_path, monkeypatch):
    settings = {"workers": "auto", "placement": EVERY_PLACEMENT, "host_tables": ["tags"], "watched": 100, "epochs": 2}
    on_cpu, on_gpus = (job_for(each, optimizer="rowwise_adagrad", **settings) for each in (data, twin))
    trained_here(on_cpu)
    with_gpus(2, tmp_path, monkeypatch)
    found = train(on_gpus)
    hardware = found.hardware

    assert found.rows_by_rank == [912, 910]
    assert hardware.devices == ("GPU 0 (Stand-in)", "GPU 1 (Stand-in)")
    assert (hardware.collectives, len(hardware.warnings)) in [("gloo", 1), ("nccl", 0)]
    np.testing.assert_allclose(logits(on_gpus, data), logits(on_cpu, data), atol=1e-4)
