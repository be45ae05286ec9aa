"""GDMix through the whole flow."""

import fastavro
import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.errors import PermanentError
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate
from tests.runs import CONFIG, Project, day, logged
from tests.support import write_config

MODEL = {"kind": "gdmix", "random": [{"entity": "user", "features": ["price"]}, {"entity": "item"}], "sweeps": 2}
FEATURES = CONFIG["features"] | {"categorical": ["item"]}


def read(uris):
    return pa.concat_tables(read_table(locate(uri)) for uri in uris)


@pytest.mark.slow
def test_a_second_day_learns_only_new_rows_and_every_output_agrees(tmp_path):
    project = Project(tmp_path, days=2, model=MODEL | {"row_id": "ts"}, features=FEATURES)
    first, judged, second = project.run(1), project.run(2, until="validate"), project.run(2)

    assert (first.status, second.status, second.parent, second.rows.trained) == (
        "promoted",
        "promoted",
        first.version,
        6000,
    )
    assert [fit.coordinate for fit in second.coordinates] == ["fixed", "per_user", "per_item"] * 2
    assert second.coordinates[-1].auc == pytest.approx(second.metrics.auc, abs=1e-4)
    assert first.coordinates[0].auc < first.coordinates[1].auc < first.coordinates[2].auc
    learnt, held = read(judged.training_scores), read(judged.holdout_scores)
    assert learnt.column_names == ["id", "label", "weight", "total", "fixed", "per_user", "per_item"]
    assert (len(learnt), len(held)) == (6000, 1200)
    assert max(learnt["id"].to_pylist()) <= min(held["id"].to_pylist())
    assert roc_auc_score(learnt["label"], learnt["total"]) == pytest.approx(
        second.coordinates[-1].training_auc, abs=1e-4
    )
    scores = project.predict(tmp_path / f"logs/{day(2)}/part.csv")
    np.testing.assert_allclose(np.sort(scores[-1200:]), np.sort(expit(held["total"])), atol=1e-6)
    assert b"After each coordinate" in locate(second.report).read()
    with (project.registry.folder(second.version) / "avro/per_item.avro").open() as file:
        reader = fastavro.reader(file)
        assert reader.writer_schema["name"] == "com.linkedin.photon.avro.generated.BayesianLinearModelAvro"
        logged_items = {*logged(1).rows["item"].to_pylist(), *logged(2).rows["item"][:4800].to_pylist()}
        assert {record["modelId"] for record in reader} == logged_items


@pytest.mark.slow
def test_features_and_solving_may_change_under_a_warm_start_and_a_pattern_may_stand_for_an_entity(tmp_path):
    features = FEATURES | {"categorical": ["item", {"name": "use*", "hash_buckets": 16}]}
    project = Project(tmp_path, days=2, model=MODEL, features=features)
    first, random = (
        project.run(1),
        "model.random=[{entity: item, features: [price]}, {entity: user, features: [tags]%s}]",
    )
    second = project.run(2, random % "", "model.sweeps=1", "model.fixed={features: [price], max_iterations: 9}")

    assert (second.parent, second.metrics.auc > 0.65) == (first.version, True)
    fresh = project.run(2, random % ", l2: 2", "holdout.fraction=0.1", until="encode")
    assert (fresh.parent, fresh.table_rows["user"]) == (None, 2 + 16)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dlrm", pytest.param("dcnv2", marks=pytest.mark.full)])
def test_the_fixed_effect_may_be_a_network(tmp_path, kind):
    model = CONFIG["model"] | MODEL | {"fixed": {"kind": kind}}
    project = Project(tmp_path, days=2, model=model, train={"early_stopping": True, "epochs": 2, "negative_rate": 0.5})
    first, second = project.run(1), project.run(2)

    assert second.parent == first.version
    assert [fit.coordinate for fit in second.coordinates] == ["fixed", *["per_user", "per_item"] * 2]
    assert 0.52 < second.coordinates[0].auc < second.metrics.auc - 0.03
    assert second.coordinates[-1].auc == pytest.approx(second.metrics.auc, abs=1e-4)
    assert second.metrics.calibration == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_the_sample_of_gdmix_itself_trains(tmp_path, public_data):
    folder = public_data / "gdmix/fe_lbfgs"
    source = {"path": str(folder / "training_data"), "metadata": str(folder / "metadata/tensor_metadata.json")}
    model = {"kind": "gdmix", "fixed": {"features": ["global"]}, "row_id": "uid"}
    config = write_config(tmp_path, source=source, label="response", features={"multi_hot": ["global"]}, model=model)

    with ranks_in_this_process():
        result = run_day(config, InlineCluster(), day(1))

    assert (result.rows.trained, result.rows.holdout) == (26, 6)
    assert result.coordinates[0].training_auc > 0.9


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"kind": "dlrm"}, "random is a setting of kind: gdmix"),
        ({"random": [{"entity": "user"}] * 2}, "the entity 'user' twice"),
        ({"random": [{"entity": "price"}]}, "'price' needs one id a row"),
        ({"random": [{"entity": "user", "intercept": False}]}, "user has nothing to learn"),
        ({"random": [{"entity": "usr"}]}, "no column 'usr'"),
        ({"random": [{"entity": "user", "features": ["prise"]}]}, "'prise', which matches none.*Did you mean 'price'"),
        ({"fixed": {"offset": "price"}}, "'price' is model.fixed.offset"),
        ({"fixed": {"kind": "dlrm", "l2": 3}}, "l2 is a setting of kind: linear"),
        ({"row_id": "uid"}, "no column 'uid'.*model.row_id"),
    ],
)
def test_a_wrong_setting_is_named_before_any_training(tmp_path, model, message):
    with pytest.raises(PermanentError, match=message):
        Project(tmp_path, days=1, model=MODEL | model).run(1, until="encode")
