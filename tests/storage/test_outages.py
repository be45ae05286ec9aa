"""Replies that are cut short, and a store that goes away. The clock is the test's own, so a minute takes no time."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pyarrow as pa
import pytest

from daybreak.cli.main import app
from daybreak.errors import PermanentError, TransientError
from daybreak.registry import decisions
from daybreak.registry.store import Registry
from daybreak.storage import outages, s3
from daybreak.storage.location import ConflictError
from daybreak.storage.tables import read_table, write_table
from tests.registry.stores import promoted
from tests.runs import Project
from tests.storage.relay import DROP, LOSE_REPLY, Cut, Refusal

DATA = random.Random(0).randbytes(50_000)
TABLE = pa.table({"row": range(40_000)})


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(outages, "time", clock)
    monkeypatch.setattr(outages, "_outage", SimpleNamespace(warning_due=0.0, given_up_until=0.0))
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    return clock


@pytest.fixture
def file(bucket):
    (bucket / "folder/file").write(DATA)
    return bucket / "folder/file"


def opened(file):
    with file.open() as stream:
        return stream.read()


def downloaded(file):
    with file.parent.as_local_folder() as folder:
        return (folder / file.name).read_bytes()


def rewritten(file):
    file.write(DATA[::-1])
    return file.read()[::-1]


def swapped(file):
    (file.parent / "new").write_if(DATA, None)
    return (file.parent / "new").read()


def listed(file):
    return next(file.parent.walk()).location.read()


def read(file):
    return file.read()


def is_read_of_file(request):
    return request.method == "GET" and request.path.endswith("/file")


@pytest.mark.parametrize("use", [read, opened, downloaded, rewritten, swapped, listed])
def test_every_request_rides_out_a_minute_without_the_store(file, relay, clock, use, capsys):
    back, faults = clock.now + 61, [DROP, Refusal(503, "SlowDown"), Refusal(500, "InternalError")]
    relay.decide = lambda _: faults[len(relay.requests) % 3] if clock.now < back else None

    assert use(file) == DATA
    assert capsys.readouterr().err.count("waiting up to 90 s for the store") == 1


def test_an_upload_in_parts_rides_out_an_outage_that_begins_in_its_middle(bucket, relay, clock):
    back, data = clock.now + 1, DATA * 180
    relay.decide = lambda request: DROP if "partNumber=2" in request.path and clock.now < back else None
    (bucket / "large").write(data)

    assert (bucket / "large").read() == data


def test_many_threads_ride_out_an_outage_that_uses_up_botocores_quota_of_retries(file, relay):
    relay.decide = lambda _: DROP if len(relay.requests) < 100 else None

    with ThreadPoolExecutor(16) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(outages, "PATIENCE_SECONDS", 10**6)  # every thread's pause moves this clock
        assert set(pool.map(read, [file] * 16)) == {DATA}


def test_a_store_that_stays_away_is_given_up(file, relay, clock):
    started, relay.decide = clock.now, lambda _: Refusal(503, "ServiceUnavailable", "Come back later.")

    with pytest.raises(TransientError, match=f"S3 failed for {file}. ServiceUnavailable: Come back later"):
        file.read()
    assert 90 <= clock.now - started <= 96


def test_a_clean_up_does_not_wait_anew_but_a_later_request_does(file, relay, clock):
    started, relay.decide = clock.now, lambda _: DROP
    for step in (file.read, file.delete, file.exists):
        with pytest.raises(TransientError):
            step()
    assert clock.now - started <= 96

    clock.sleep(60)
    back = clock.now + 61
    relay.decide = lambda _: DROP if clock.now < back else None
    assert file.read() == DATA


@pytest.mark.parametrize("fate", [Refusal(507, "XMinioStorageFull"), Refusal(400, "ExpiredToken")])
def test_nothing_waits_for_a_full_store_or_for_expired_keys(file, relay, clock, fate):
    started, relay.decide = clock.now, lambda _: fate

    with pytest.raises(TransientError, match=fate.code):
        file.write(b"")
    assert clock.now == started


def test_a_caller_that_must_answer_soon_does_not_wait(file, relay, clock):
    started, relay.decide = clock.now, lambda _: DROP

    with pytest.raises(TransientError, match="did not answer"), outages.without_waiting():
        file.read()
    assert clock.now == started


def test_such_a_caller_still_asks_again_for_a_reply_that_was_cut_short(file, relay):
    relay.decide = lambda _: Cut(0) if len(relay.requests) == 1 else None

    with outages.without_waiting():
        assert file.read() == DATA


@pytest.mark.parametrize("command", ["status", "models", "report"])
def test_commands_that_only_ask_do_not_wait(tmp_path, bucket, relay, clock, monkeypatch, command):
    monkeypatch.setattr("daybreak.cli.main.keep_stdout_for_results", lambda: None)
    monkeypatch.setattr("daybreak.cli.main.signal", SimpleNamespace(signal=lambda *_: None, SIGTERM=None))
    project = Project(tmp_path, workdir=f"{bucket}/work", registry=f"{bucket}/models")
    started, relay.decide = clock.now, lambda _: DROP

    with pytest.raises(TransientError, match="did not answer"):
        app([command, str(project.path)], standalone_mode=False)
    assert clock.now == started


@pytest.mark.parametrize("seconds", [61, 1000])
def test_a_rollback_that_lands_as_the_store_goes_away_is_made_once_or_called_unsure(
    tmp_path, bucket, relay, clock, seconds
):
    registry, back = Registry(bucket), []
    _, second, _ = promoted(registry, tmp_path, 1, 2, 3)

    def decide(request):
        if not back and request.method == "PUT" and request.path.endswith("champion.json"):
            back.append(clock.now + seconds)
            return LOSE_REPLY
        return DROP if back and clock.now < back[0] else None

    relay.decide = decide
    with pytest.raises(TransientError, match="whether the change was made") if seconds > 90 else nullcontext():
        decisions.rollback(registry, None, keep_days=True, reason="")
    clock.sleep(seconds)
    assert back
    assert registry.pointer().champion == second


@pytest.mark.parametrize(("attempts", "fate"), [(1, DROP), (7, DROP), (4, Cut(0))])
def test_aws_max_attempts_is_the_number_of_requests(file, relay, monkeypatch, attempts, fate):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    relay.decide = lambda _: fate

    with pytest.raises(TransientError):
        file.read()
    assert len(relay.requests) == attempts


def test_a_profiles_limit_and_aws_retry_mode_are_honoured(file, relay, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[default]\nmax_attempts = 2\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_RETRY_MODE", "legacy")
    relay.decide = lambda _: DROP

    with pytest.raises(TransientError):
        file.read()
    assert ["retry-mode#legacy" in request.headers["User-Agent"] for request in relay.requests] == [True, True]


@pytest.mark.parametrize(("name", "value"), [("AWS_MAX_ATTEMPTS", "many"), ("AWS_RETRY_MODE", "eager")])
def test_a_wrong_retry_setting_is_explained(file, monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    with pytest.raises(PermanentError, match=value):
        file.read()


@pytest.mark.parametrize("use", [read, opened, downloaded, listed])
def test_replies_that_are_cut_short_are_asked_for_again(file, relay, use):
    relay.decide = lambda request: Cut(100) if request.method == "GET" and len(relay.requests) < 12 else None

    assert use(file) == DATA


@pytest.mark.parametrize("span", [(0, None), (1234, 45_678), (-30_000, None)])
def test_a_read_goes_on_from_the_cut_though_every_reply_is_cut(file, relay, monkeypatch, span):
    monkeypatch.setattr(s3, "PIECE_BYTES", 1000)
    relay.decide = lambda _: Cut(8000)

    assert file.read_range(*span) == DATA[slice(*span)]
    assert sum(request.reply_bytes for request in relay.requests) == len(DATA[slice(*span)])


def test_a_read_does_not_go_on_in_an_object_that_was_replaced(file, relay, monkeypatch):
    monkeypatch.setattr(s3, "PIECE_BYTES", 1000)

    def replace_after_a_cut(request):
        if is_read_of_file(request) and "Range" in request.headers:
            file.write(DATA[::-1])
        return Cut(8000) if is_read_of_file(request) else None

    relay.decide = replace_after_a_cut
    with pytest.raises(ConflictError):
        file.read()


def test_an_object_replaced_by_a_shorter_one_does_not_seem_to_end_early(file, relay):
    with pytest.raises(ConflictError), file.open() as stream:  # noqa: PT012
        relay.decide = lambda _: Refusal(416, "InvalidRange")
        stream.read()


@pytest.mark.parametrize("first_failure", [1, 2, 3])
def test_pyarrow_rides_out_an_outage_and_does_not_take_a_long_one_for_damage(bucket, relay, clock, first_failure):
    write_table(bucket / "file", TABLE)
    for seconds in (61, 1000):
        relay.requests.clear()
        back = clock.now + seconds
        relay.decide = lambda _, back=back: DROP if len(relay.requests) >= first_failure and clock.now < back else None
        if seconds == 61:
            assert read_table(bucket / "file") == TABLE
        else:
            with pytest.raises(TransientError, match="did not answer"):
                read_table(bucket / "file")
