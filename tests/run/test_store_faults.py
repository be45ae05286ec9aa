"""Whole runs on S3, through a relay that spoils their requests."""

import re
import time

import pytest

from daybreak.errors import PermanentError
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.aws_variables import BUCKETS
from daybreak.storage.uris import locate
from tests.runs import QUICK, Project, day
from tests.storage.relay import DROP, Cut, Refusal
from tests.support import daybreak_json


def on_s3(folder, bucket, **keys):
    source = {"path": f"{bucket}/logs/{{day}}/*.csv", "timestamp": "ts"}
    project = Project(folder, days=1, source=source, workdir=f"{bucket}/work", registry=f"{bucket}/models", **keys)
    copy_folder(locate(folder / "logs"), bucket / "logs")
    return project


def test_a_registry_that_ignores_conditions_is_refused_before_training(tmp_path, bucket, relay):
    project = on_s3(tmp_path, bucket, model=QUICK)

    def ignore_conditions(request):
        del request.headers["If-Match"], request.headers["If-None-Match"]

    relay.decide = ignore_conditions
    with pytest.raises(PermanentError, match=f"{bucket}/models ignores conditional writes"):
        project.run(1)

    written = [entry.location.name for entry in bucket.walk()]
    assert ("plan.json" in written, "training.json" in written) == (True, False)


def test_a_run_is_promoted_though_every_first_reply_is_cut_short(tmp_path, bucket, relay):
    project, seen = on_s3(tmp_path, bucket, model=QUICK), set()

    def cut_once(request):
        if request.method == "GET" and "?" not in request.path and request.path not in seen:
            seen.add(request.path)
            return Cut(10)
        return None

    relay.decide = cut_once
    assert project.run(1).status == "promoted"
    assert {path.rpartition(".")[2] for path in seen} >= {"csv", "parquet", "json"}


@pytest.mark.full
def test_spark_and_ranks_ride_out_outages_in_a_requester_pays_bucket(tmp_path, bucket, relay, monkeypatch):
    """The store is away for a minute when the ranks first read, and for five seconds at three other moments."""
    project = on_s3(tmp_path, bucket, train={"workers": 2, "epochs": 1, "learning_rate": 0.02})
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    monkeypatch.setenv(BUCKETS, '{"*": {"RequestPayer": "requester"}}')
    outages = {r"PUT .*/clean/.*parquet": 5, r"GET .*/examples/": 61, r"PUT .*/checkpoints/": 5, r"PUT .*/champion": 5}
    back = 0.0

    def decide(request):
        nonlocal back
        for moment in list(outages):
            if re.match(moment, f"{request.method} {request.path}") and (seconds := outages.pop(moment, 0)):
                back = time.monotonic() + seconds
        if time.monotonic() < back:
            return DROP
        return None if request.headers["x-amz-request-payer"] else Refusal(403, "AccessDenied")

    relay.decide = decide
    assert daybreak_json("run", project.path, "--day", day(1))["status"] == "promoted"
    assert not outages
