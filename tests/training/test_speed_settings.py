"""What makes a step faster must not change what is learnt."""

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.metrics import roc_auc_score

from daybreak.config.training import TrainConfig
from daybreak.distributed.rank import Assignment
from daybreak.models.kinds import kind_of
from daybreak.storage.uris import locate
from tests.encoded import encoded
from tests.training.jobs import FEATURES, columns, examples, job_for, logits


def learn(job):
    """Train in this process, without an export. Returns the notes that a user would see."""
    from daybreak.distributed.collectives import Peers

    reports, kind = [], kind_of(job.model)
    job = kind.prepare(job)
    kind.learn(job, Assignment(None, Peers(), reports.append, None, None))
    return [report.note for report in reports if report.note]


def test_float16_is_another_spelling_of_true_and_bfloat16_is_not():
    def settings(value):
        return TrainConfig(mixed_precision=value).learning_settings()

    assert settings("float16") == settings(True) == settings("on") == {"mixed_precision": True}
    assert (settings("bfloat16"), settings("off")) == ({"mixed_precision": "bfloat16"}, {})
    with pytest.raises(ValidationError, match="give bfloat16, float16 or false; got 'bf16'"):
        settings("bf16")


@pytest.mark.slow
def test_bfloat16_learns_within_a_thousandth_of_auc_and_warns_of_a_cpu_that_lacks_it(tmp_path, monkeypatch):
    monkeypatch.setattr("daybreak.training.learner.has_bfloat16", lambda: False)
    scores, notes = {}, {}
    for precision in (False, "bfloat16"):
        data = encoded(locate(tmp_path), columns(8000), FEATURES)
        job = job_for(data, penalty=10, mixed_precision=precision)
        job = job.model_copy(update={"shards": job_for(data, watched=3000).shards})
        notes[precision], scores[precision] = learn(job), logits(job, data)[-3000:]
    full, half = (roc_auc_score(data.table()["__label"][-3000:], each) for each in scores.values())

    assert full > 0.7
    assert half == pytest.approx(full, abs=0.001)
    assert 1e-4 < np.abs(scores["bfloat16"] - scores[False]).max() < 0.1
    assert notes[False] == []
    assert "no bfloat16 instructions" in notes["bfloat16"][0]


@pytest.mark.slow
def test_a_host_that_cannot_build_the_native_operations_says_so_and_learns_the_same(tmp_path, monkeypatch):
    from daybreak.native import operations

    data = [examples(locate(tmp_path)) for _ in range(2)]
    native, stock = (job_for(each, penalty=10) for each in data)
    assert learn(native) == []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", "absent")
    for name in ("obstacle", "_library"):  # as in a process that has yet to load them
        monkeypatch.setattr(operations, name, getattr(operations, name).__wrapped__)
    (warning,) = learn(stock)

    assert "slower without the native operations" in warning
    assert "needs a C++ compiler" in warning
    np.testing.assert_allclose(logits(stock, data[0]), logits(native, data[0]), atol=1e-4)
