"""Whole runs on S3, through a relay that spoils their requests."""

import re
import time

import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.parsing import Parser
from daybreak.ingest.transform.redelivery import _ForgivingParser
from daybreak.registry import decisions
from daybreak.spark import carried, reported
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.aws_variables import BUCKETS
from daybreak.storage.location import AccessError
from daybreak.storage.uris import locate
from tests.runs import QUICK, Project, day
from tests.storage.relay import DROP, Cut, Refusal
from tests.support import converter_for, daybreak_json


def on_s3(folder, bucket, days=1, **keys):
    source = {"path": f"{bucket}/logs/{{day}}/*.csv", "timestamp": "ts"}
    project = Project(folder, days, source=source, workdir=f"{bucket}/work", registry=f"{bucket}/models", **keys)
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


def refusing_day(number, code):
    return lambda request: Refusal(403, code) if f"/logs/{day(number)}/" in request.path else None


def test_an_older_day_that_the_store_refuses_fails_the_run_until_a_person_excludes_it(tmp_path, bucket, relay):
    project, relay.decide = on_s3(tmp_path, bucket, days=2, model=QUICK), refusing_day(1, "AccessDenied")

    with pytest.raises(PermanentError, match=f"AccessDenied.*daybreak exclude CONFIG --day {day(1)}"):
        project.run(2, until="check")
    decisions.exclude(project.registry, day(1), "")
    assert f"{day(1)} was excluded" in " ".join(project.run(2).notes)


def test_an_older_day_that_has_been_archived_is_passed_over(tmp_path, bucket, relay):
    project, relay.decide = on_s3(tmp_path, bucket, days=2, model=QUICK), refusing_day(1, "InvalidObjectState")

    assert re.search(f"{day(1)} is passed over: .* has been archived", " ".join(project.run(2).notes))


def test_dedupe_does_not_go_without_a_day_before_that_the_store_refuses(tmp_path, bucket, relay):
    project, relay.decide = on_s3(tmp_path, bucket, days=2), refusing_day(1, "AccessDenied")

    with pytest.raises(PermanentError, match=f"S3 refused .*{day(1)}"):
        converter_for(project.config("source.dedupe=[user, item]")).convert(day(2), strict=True)


def test_a_refusal_within_the_day_before_is_not_forgiven_and_reaches_the_driver_as_such(bucket, relay, monkeypatch):
    monkeypatch.setattr(Parser, "blocks", lambda _, file: [file.read()])
    monkeypatch.setattr("daybreak.spark.workers.after_task", lambda: None)
    relay.decide = lambda _: Refusal(403, "InvalidToken")

    with pytest.raises(AccessError, match="InvalidToken"), reported(), carried():
        list(object.__new__(_ForgivingParser).blocks(bucket / "part.csv"))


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
