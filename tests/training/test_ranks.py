"""Real ranks under horovodrun."""

import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.uris import locate
from tests.training.jobs import examples, job_for, launch, logits, richer_examples, train, trained_here

pytestmark = pytest.mark.slow
SHARDED = {"user": "rows", "item": "columns", "tags": "whole"}


@pytest.fixture
def data(tmp_path):
    return examples(locate(tmp_path))


def test_a_job_killed_on_two_ranks_and_resumed_on_three_equals_an_unbroken_one_on_one(
    data, bucket, plant, tmp_path, monkeypatch
):
    """It is exported as a large model is, in a process of its own."""
    monkeypatch.setattr("daybreak.training.fit.SMALL_MODEL_VALUES", 0)
    settings = {"epochs": 2, "checkpoint_every_steps": 7, "clip_norm": 0.2, "warmup_steps": 3}
    unbroken, in_s3 = job_for(data, **settings), examples(bucket)
    expected = trained_here(unbroken)
    plant("os.kill(os.getpid(), signal.SIGKILL)", ("step", 23))
    with pytest.raises(TransientError, match="Rank 1 died at step 22"):
        train(job_for(in_s3, placement=SHARDED, **settings))
    plant("pass")
    placement = {"user": "columns", "item": "rows", "tags": "replicated"}
    resumed = job_for(
        in_s3, workers=3, placement=placement, reader="petastorm", cache=str(tmp_path / "cache"), **settings
    )
    found = train(resumed)

    assert (found.resumed_at_step, found.steps, len(found.rows_by_rank)) == (21, 32, 3)
    assert found.loss == pytest.approx(expected.loss, rel=1e-5)
    np.testing.assert_allclose(logits(resumed, data), logits(unbroken, data), atol=1e-4)
    assert {name.split("/")[1] for name in found.files if "checkpoint/" in name} == {"dense", "sparse", "index.json"}
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.full
def test_two_ranks_with_sharded_tables_learn_attention_and_vectors_as_one_does(tmp_path):
    data, twin = (richer_examples(locate(tmp_path)) for _ in range(2))
    alone, sharded = job_for(data, epochs=2), job_for(twin, epochs=2, placement=SHARDED)

    trained_here(alone)
    found = train(sharded)

    assert len(found.rows_by_rank) == 2
    np.testing.assert_allclose(logits(sharded, data), logits(alone, data), atol=1e-4)


def test_a_rank_that_sleeps_for_ever_is_named_by_the_deadline(data, plant):
    plant("time.sleep(9999)", ("step", 5))

    with pytest.raises(TransientError, match=r"^Rank 1 made no progress for 4 s at step 4.*train.timeout_seconds"):
        launch(job_for(data, timeout_seconds=4))


def test_a_rank_that_freezes_within_a_step_is_named_too(data, plant):
    plant("send(report); os.kill(os.getpid(), signal.SIGSTOP)", ("step", 5))

    with pytest.raises(TransientError, match=r"^Rank 1 made no progress for 6 s at step 5"):
        launch(job_for(data, timeout_seconds=6))


def test_the_first_error_is_that_of_the_rank_that_raised(data, plant):
    plant("raise MemoryError('planted')", ("step", 5))

    with pytest.raises(TransientError, match=r"(?s)^Rank 1 failed at step 5: .*MemoryError: planted"):
        launch(job_for(data))


@pytest.mark.parametrize("ending", ["kill", pytest.param("terminate", marks=pytest.mark.full)])
def test_no_process_outlives_the_launcher_and_none_shows_a_secret(data, plant, tmp_path, monkeypatch, ending):
    plant(f"pathlib.Path({str(tmp_path)!r}, 'asleep').touch(); time.sleep(9999)", ("starting", 0))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-private-token")
    code = "import sys; from tests.training.jobs import *; launch(Job.model_validate_json(sys.argv[1]))"
    launcher = psutil.Popen([sys.executable, "-c", code, job_for(data).model_dump_json()], stderr=subprocess.DEVNULL)
    while not (tmp_path / "asleep").exists() and launcher.poll() is None:
        time.sleep(0.2)
    family = launcher.children(recursive=True)
    commands = [" ".join(each.cmdline()) for each in family]
    getattr(launcher, ending)()
    launcher.wait()
    _, alive = psutil.wait_procs(family, timeout=10)

    assert any("daybreak.distributed.rank" in command for command in commands)
    assert not any("a-private-token" in command for command in commands)
    assert [each.cmdline() for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.full
def test_a_rank_that_starts_and_saves_45_s_late_is_waited_for(data, plant):
    plant("time.sleep(45)", ("starting", 0), ("saving", 16))

    assert sum(report.rows for report in launch(job_for(data, timeout_seconds=10))) == 1011


@pytest.mark.full
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"workers": 2, "optimizer": "sgd"}, 1e-5),
        ({"workers": 4, "optimizer": "rowwise_adagrad", "placement": SHARDED, "model": {"kind": "dcnv2"}}, 1e-4),
        ({"workers": 2, "optimizer": "sgd", "placement": SHARDED, "compression": "fp16", "xla": True}, 1e-2),
        ({"workers": 2, "optimizer": "sgd", "placement": SHARDED, "mixed_precision": True, "watched": 100}, 1e-2),
    ],
)
def test_several_ranks_learn_what_one_learns(tmp_path, settings, tolerance):
    first, second = examples(locate(tmp_path)), examples(locate(tmp_path), form="tfrecord")
    alone, together = job_for(first, **settings), job_for(second, **settings)
    trained_here(alone)
    train(together)

    np.testing.assert_allclose(logits(together, first), logits(alone, first), atol=tolerance)


@pytest.mark.full
def test_asking_for_gpus_that_are_not_there_is_a_clear_error(data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    with pytest.raises(PermanentError, match=r"train\.device is gpu, and TensorFlow finds no GPU"):
        launch(job_for(data, device="gpu"))
