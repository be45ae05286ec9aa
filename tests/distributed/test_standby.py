"""A rank that is started ahead of its job, and kept for the next."""

import json
import sys
import time

import numpy as np
import psutil
import pytest

from daybreak.config.training import TrainConfig
from daybreak.distributed.host_supervisor import ORDERS_FILE, folder_for
from daybreak.distributed.launcher import keeping_rank, start_ahead
from daybreak.errors import PermanentError, TransientError
from daybreak.models.base import RANK_PROGRAM
from daybreak.storage.uris import locate
from tests.training.jobs import examples, job_for, launch, logits

ONE_RANK = TrainConfig()


def family():
    """This process's descendants that belong to a job."""
    found = []
    for each in psutil.Process().children(recursive=True):
        if each.status() != psutil.STATUS_ZOMBIE and "daybreak.distributed" in " ".join(each.cmdline()):
            found.append(each)
    return found


def rank():
    return next(each for each in family() if each.cmdline()[1:3] == ["-m", "daybreak.distributed.rank"])


def new_job(folder, **settings):
    data = examples(locate(folder))
    return job_for(data, workers=1, **settings), data


@pytest.mark.slow
def test_a_kept_rank_learns_the_same_whatever_it_has_learnt_before_and_ends_with_the_block(tmp_path):
    (first, data), (again, _) = new_job(tmp_path / "first"), new_job(tmp_path / "again")
    with keeping_rank():
        start_ahead(ONE_RANK, RANK_PROGRAM, is_reusable=True)
        launch(first)
        kept, started = rank(), family()
        with keeping_rank():
            start_ahead(ONE_RANK, RANK_PROGRAM, is_reusable=True)
            launch(again)

        assert rank() == kept
        assert kept.environ()["HOROVOD_SIZE"] == "1"
    assert not psutil.wait_procs(started, timeout=10)[1]
    np.testing.assert_array_equal(logits(again, data), logits(first, data))


@pytest.mark.slow
def test_a_rank_that_turns_out_not_to_be_needed_is_ended():
    with pytest.raises(KeyboardInterrupt), keeping_rank():  # noqa: PT012
        start_ahead(ONE_RANK, RANK_PROGRAM, is_reusable=True)
        assert (started := family())
        raise KeyboardInterrupt

    assert not psutil.wait_procs(started, timeout=10)[1]


@pytest.mark.slow
def test_a_waiting_rank_ends_when_both_its_driver_and_its_supervisor_are_killed():
    code = f"""import time; from {__name__} import *
with keeping_rank(): start_ahead(ONE_RANK, RANK_PROGRAM, is_reusable=True); time.sleep(300)"""
    driver, signed_in = psutil.Popen([sys.executable, "-c", code]), False
    while not signed_in and driver.poll() is None:
        time.sleep(0.2)
        for supervisor in (each for each in family() if "host_supervisor" in each.cmdline()[2]):
            folder = folder_for(*supervisor.cmdline()[3:5])
            signed_in = any(folder.glob("*.process"))
    started = driver.children(recursive=True)
    driver.suspend()  # so that neither sees the other end
    supervisor.kill()
    driver.kill()
    driver.wait()
    alive = [each for each in psutil.wait_procs(started, timeout=30)[1] if each.status() != psutil.STATUS_ZOMBIE]

    assert alive == []
    assert not folder.exists()


def test_a_rank_whose_supervisor_is_gone_removes_the_jobs_cache(tmp_path):
    for name in ("job", "cache"):
        (tmp_path / name).mkdir()
    (tmp_path / "job" / ORDERS_FILE).write_text(json.dumps({"cache": str(tmp_path / "cache")}))
    code = "from daybreak.distributed.host_supervisor import *; end_with_supervisor(Path('job'))"

    assert psutil.Popen([sys.executable, "-c", code], cwd=tmp_path).wait() == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("settings", [{"device": "gpu"}, {"workers": 2}, {"hosts": ["localhost:1"]}])
def test_no_rank_waits_on_a_gpu_on_named_hosts_or_for_other_ranks(settings):
    with keeping_rank():
        start_ahead(TrainConfig(**settings), RANK_PROGRAM, is_reusable=True)

        assert not family()


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.parametrize(("is_reusable", "memory_mb"), [(False, 10**6), (True, 1)])
def test_a_rank_is_not_kept_after_a_users_code_or_once_it_has_grown(tmp_path, monkeypatch, is_reusable, memory_mb):
    monkeypatch.setattr("daybreak.distributed.launcher.STANDBY_MEMORY_MB", memory_mb)
    with keeping_rank():
        start_ahead(ONE_RANK, RANK_PROGRAM, is_reusable)
        launch(new_job(tmp_path)[0])

        assert not family()


@pytest.mark.slow
@pytest.mark.full
def test_a_kept_rank_that_fails_or_freezes_is_named_and_replaced(tmp_path):
    with keeping_rank():
        start_ahead(ONE_RANK, RANK_PROGRAM, is_reusable=True)
        with pytest.raises(PermanentError, match=r"^Rank 0 failed at step .* Lower the learning rate"):
            launch(new_job(tmp_path / "diverging", optimizer="sgd", learning_rate=1e30)[0])
        start_ahead(ONE_RANK, RANK_PROGRAM, is_reusable=True)
        launch(new_job(tmp_path / "sound")[0])
        rank().suspend()
        with pytest.raises(TransientError, match=r"^Rank 0 made no progress for 3 s"):
            launch(new_job(tmp_path / "frozen", start_timeout_seconds=3)[0])

        assert not family()
