"""The commands as a user types them: Spark, two Horovod ranks, and S3 for everything."""

import json
import subprocess
import sys

import pytest
import yaml

from daybreak.storage.artifacts import copy_file
from daybreak.storage.uris import locate
from tests.runs import ROWS, Project, day, logged
from tests.support import daybreak, daybreak_json

pytestmark = pytest.mark.slow

CONSUMER = """
import json, sys
sys.modules.update(daybreak=None, horovod=None, pyspark=None)
import tensorflow as tf
described, model = json.load(open(sys.argv[1] + "/signature.json")), tf.saved_model.load(sys.argv[1])
request = {each["input"]: tf.constant(described["sample_request"][each["input"]]) for each in described["inputs"]}
print(json.dumps(model.signatures["serving_default"](**request)["score"].numpy().tolist()))
"""


def test_raw_logs_in_s3_become_a_promoted_model(tmp_path, bucket):
    local, config = Project(tmp_path, days=2, spark={"master": "local[2]"}), bucket / "daybreak.yaml"
    for entry in locate(tmp_path).walk():
        copy_file(entry.location, bucket / entry.location.relative_to(locate(tmp_path)))

    replay = daybreak_json("run", config, "--from", day(0), "--to", day(2))
    first, second = replay.pop("runs")
    assert (first["status"], second["status"], second["parent"]) == ("promoted", "promoted", first["version"])
    assert second["hardware"] == {"devices": ["CPU", "CPU"], "collectives": "gloo", "warnings": []}
    assert second["rows"] == {
        "read": ROWS,
        "kept": ROWS,
        "rejected": 0,
        "filtered": 0,
        "trained": ROWS,
        "holdout": 1200,
    }
    assert second["metrics"]["auc"] > 0.68
    assert second["version"].encode() in locate(second["report"]).read()
    assert daybreak_json("train", config, "--day", day(2))["rows_by_rank"] == [ROWS // 2] * 2

    before = sorted(bucket.walk())
    assert daybreak_json("run", config, "--day", day(2)) == second == replay
    assert sorted(bucket.walk()) == before

    listing = daybreak_json("models", config)
    assert listing["champion"] == listing["versions"][-1]["version"] == second["version"]
    with locate(listing["versions"][-1]["saved_model"]).as_local_folder() as folder:
        scores = subprocess.run([sys.executable, "-c", CONSUMER, folder], capture_output=True, check=True).stdout
        assert json.loads(scores) == pytest.approx(json.loads((folder / "signature.json").read_text())["sample_scores"])

    for entry in list((bucket / "work").walk()):
        entry.location.delete()
    lines = daybreak("predict", config, local.write(3, logged(3).rows.drop_columns("click"))).stdout.splitlines()
    assert (lines[0], len(lines)) == ("line,score", ROWS + 1)
    assert all(0 < float(line.split(",")[1]) < 1 for line in lines[1:])

    assert daybreak_json("rollback", config, "--reason", "A drill.")["champion"] == first["version"]
    forced = daybreak_json("promote", config, "--day", day(2), "--force", "--reason", "Drill over.")
    assert forced["champion"] == second["version"]


def test_doctor_tries_every_part_and_names_the_broken_one(tmp_path):
    project = Project(tmp_path, days=1, registry="s3://no-such-bucket/models")
    found = {each["part"]: each for each in daybreak_json("doctor", project.path, status=2)["checks"]}

    assert [part for part, each in found.items() if not each["passed"]] == ["registry"]
    assert "does not exist" in found["registry"]["detail"]
    assert found["horovod"]["detail"] == "2 ranks agreed on a sum."
    assert found["devices"]["detail"] == "Devices: CPU for 2 ranks. Collectives: gloo."


def test_a_failed_check_exits_2_with_its_result_and_can_be_overridden(tmp_path):
    project = Project(tmp_path, days=3)
    project.write(4, logged(4).rows[:600])
    project.run(4, until="check")

    assert daybreak_json("run", project.path, "--day", day(4), status=2)["status"] == "bad_data"
    assert daybreak_json("exclude", project.path, "--day", day(4), "--undo")["accepted_days"] == [str(day(4))]
    assert daybreak_json("check", project.path, "--day", day(4))["status"] == "passed"


@pytest.mark.full
@pytest.mark.parametrize(("name", "arguments"), [("criteo", []), ("open_bandit", ["--day", "2019-11-30"])])
def test_the_examples_reach_a_verdict_on_real_logs(tmp_path, public_data, pytestconfig, name, arguments):
    (tmp_path / "data").symlink_to(public_data)
    text = (pytestconfig.rootpath / f"examples/{name}.yaml").read_text()
    (tmp_path / "daybreak.yaml").write_text(text)
    result = daybreak_json("run", tmp_path / "daybreak.yaml", *arguments)

    assert yaml.safe_load(text)["name"] == name
    assert result["status"] in ("promoted", "rejected", "held")
    assert result["rows"]["trained"] + result["rows"]["holdout"] == 10_000
