"""A model of the user's own, in the pipeline."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from daybreak.errors import PermanentError, TransientError
from daybreak.export.scorer import SavedModelScorer
from daybreak.storage.uris import locate
from tests.encoded import encoded
from tests.runs import CONFIG, Project
from tests.training.jobs import FEATURES, columns, examples, job_for, logits, train, trained_here

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


def custom_job(data, function, parent=None, **settings):
    folder, build = (
        (EXAMPLES, "deepfm:build") if function is None else (Path(__file__).parent, f"custom_models:{function}")
    )
    job = job_for(data, parent, {"kind": "custom", "build": build}, **settings)
    return job.model_copy(update={"code_folder": str(folder)})


def test_deepfm_goes_from_day_to_day_and_starts_fresh_when_its_code_or_features_change(tmp_path):
    project = Project(tmp_path, days=3, model={"kind": "custom", "build": "deepfm:build"})
    code = Path(shutil.copy(EXAMPLES / "deepfm.py", tmp_path))
    first = project.run(1)
    code.write_text(code.read_text() + "# A comment changes nothing.\n")
    second = project.run(2)

    assert (first.status, second.status, second.parent) == ("promoted", "promoted", first.version)
    assert second.metrics.auc > 0.68
    assert project.run(3, until="encode").parent == second.version
    assert (
        project.run(3, f"features.categorical={CONFIG['features']['categorical'][:1]}", until="encode").parent is None
    )
    code.write_text(code.read_text().replace("WIDTH = 16", "WIDTH = 8"))
    assert project.run(3, until="encode").parent is None
    with pytest.raises(PermanentError, match=r"the module deep\.fm is not in .* nor installed"):
        project.run(3, "model.build=deep.fm:build")


@pytest.mark.full
def test_deepfm_killed_on_two_ranks_and_resumed_equals_an_unbroken_job_on_one(tmp_path, plant):
    data, other, settings = (
        examples(locate(tmp_path)),
        examples(locate(tmp_path)),
        {"checkpoint_every_steps": 7, "clip_norm": 0.2},
    )
    trained_here(unbroken := custom_job(data, None, **settings))
    plant("os.kill(os.getpid(), signal.SIGKILL)", ("step", 15))
    with pytest.raises(TransientError, match="Rank 1 died"):
        train(custom_job(other, None, placement={"user": "rows", "tags": "whole"}, **settings))
    found = trained_here(resumed := custom_job(other, None, **settings))

    assert found.resumed_at_step == 14
    scores = np.sort(SavedModelScorer(resumed.output).score(pa.table(columns())))
    np.testing.assert_allclose(logits(resumed, data), logits(unbroken, data), atol=1e-4)
    np.testing.assert_allclose(scores, np.sort(expit(logits(resumed, data))), atol=1e-6)


def test_plain_keras_layers_learn_and_carry_over_to_a_larger_vocabulary(tmp_path):
    data, rows = examples(locate(tmp_path)), columns()
    trained_here(parent := custom_job(data, "plain", epochs=5, learning_rate=0.03))
    later = encoded(locate(tmp_path), rows | {"user": np.char.add("new", rows["user"])}, FEATURES, parent=data)
    trained_here(child := custom_job(later, "plain", parent, learning_rate=1e-9))

    before, after = (SavedModelScorer(job.output).score(pa.table(rows)) for job in (parent, child))
    is_odd = rows["user"].astype(int) % 2 == 1
    assert before[is_odd].mean() - before[~is_odd].mean() == pytest.approx(0.4, abs=0.1)
    np.testing.assert_allclose(after, before, atol=0.02)
    with pytest.raises(PermanentError, match=r"another model than the stored one.*warm_start: false"):
        trained_here(custom_job(encoded(locate(tmp_path), rows, FEATURES, parent=data), "Subclassed", parent))


def test_a_constraint_holds_and_a_reshaped_probability_gets_no_second_sigmoid(tmp_path):
    rows = columns() | {"__label": np.int8(np.arange(1011) % 10 == 0)}
    trained_here(job := custom_job(encoded(locate(tmp_path), rows, FEATURES), "constrained", learning_rate=0.5))

    np.testing.assert_allclose(SavedModelScorer(job.output).score(pa.table(rows)), 0.5)


def test_a_regularizer_counts(tmp_path):
    spreads = []
    for function in ("Subclassed", "penalised"):
        data = examples(locate(tmp_path))
        trained_here(job := custom_job(data, function, epochs=4, learning_rate=0.05))
        spreads.append(logits(job, data).std())

    assert spreads[1] < spreads[0] / 3
    # These models always ask their tables to train, and yet the export has no native operation.
    assert b"Daybreak" not in (job.output / "saved_model/saved_model.pb").read()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("twice", "calls a DistributedEmbeddings more than once"),
        ("unused", "that the output does not depend on"),
        ("wide", r"output is \(None, 2\); it must be one logit"),
        ("stranger", "the input 'age'; the features are price,"),
        ("no_model", "returns a dict, not a keras.Model"),
        ("broken", "KeyError: 'planted'"),
        ("absent", "has no attribute 'absent'"),
    ],
)
def test_a_wrong_model_is_refused_for_good(tmp_path, function, message):
    with pytest.raises(PermanentError, match=f"(?s)model.build, custom_models:{function}, .*{message}"):
        trained_here(custom_job(examples(locate(tmp_path)), function))
