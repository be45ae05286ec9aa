"""Buckets with rules of their own, and what their refusals say."""

import json
import os
import traceback
from types import SimpleNamespace

import boto3
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import orc, parquet

from daybreak.errors import DaybreakError, PermanentError
from daybreak.ingest.readers.typed import open_seekable
from daybreak.storage.arrays import read_array
from daybreak.storage.artifacts import sha256
from daybreak.storage.aws_variables import BUCKETS, for_another_host, on_this_host, shared_variables
from daybreak.storage.location import DamagedError
from daybreak.storage.manifests import Manifest, read_if_whole
from daybreak.storage.probe import require_conditional_writes
from daybreak.storage.s3 import S3Location
from daybreak.storage.tables import read_table
from tests.registry.stores import minio_bucket
from tests.storage.relay import Refusal

KEY = "arn:aws:kms:us-east-1:123456789012:key/ours"
ARGUMENTS = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": KEY, "BucketKeyEnabled": True}
LARGE = bytes(9 << 20)
READS = [S3Location.read, sha256, read_array, read_table, lambda file: read_if_whole(file, Manifest)]


def strict_bucket(request):
    """Apply AWS's rules for requester-pays, for a policy that demands a KMS key, and for Object Lock."""
    headers, is_part = request.headers, "partNumber" in request.path
    if headers["x-amz-request-payer"] != "requester":
        return Refusal(403, "AccessDenied", "The requester must pay.")
    if (request.method == "PUT" and not is_part) or request.path.endswith("?uploads"):
        found = headers["x-amz-server-side-encryption"], headers["x-amz-server-side-encryption-aws-kms-key-id"]
        if found != ("aws:kms", KEY):
            return Refusal(403, "AccessDenied", "An explicit deny in a resource-based policy.")
    elif "x-amz-server-side-encryption" in headers:
        return Refusal(400, "InvalidArgument", "The header is not supported for this operation.")
    if request.method == "PUT" and "Content-MD5" not in headers and "x-amz-checksum-crc32" not in headers:
        return Refusal(400, "InvalidRequest", "A checksum is required with Object Lock.")
    return None


def use_in_every_way(bucket):
    require_conditional_writes(bucket)
    for name, data in (("empty", b""), ("small", b"data"), ("large", LARGE)):
        (file := bucket / "model" / name).write(data)
        with file.open() as stream:
            assert (file.exists(), stream.read(3), file.read_range(1, 3)) == (True, data[:3], data[1:3])
    with (bucket / "model").as_local_folder() as folder:
        assert (folder / "large").read_bytes() == LARGE
    (bucket / "model/large").delete()
    assert sorted(entry.location.name for entry in bucket.walk()) == ["empty", "small"]


def test_a_bucket_that_demands_a_kms_key_checksums_and_payment_is_used_in_every_way(bucket, relay, monkeypatch):
    monkeypatch.setenv(BUCKETS, json.dumps({"*": {"RequestPayer": "requester"}, bucket.bucket: ARGUMENTS}))
    refusals = []
    relay.decide = lambda request: refusals.append(strict_bucket(request))

    use_in_every_way(bucket)

    assert set(refusals) == {None}
    assert any("partNumber" in request.path for request in relay.requests)


def test_another_buckets_arguments_are_not_sent_and_the_refusal_says_what_to_set(bucket, relay, monkeypatch):
    monkeypatch.setenv(BUCKETS, json.dumps({"*": {"RequestPayer": "requester"}, "other-*": ARGUMENTS}))
    relay.decide = strict_bucket

    with pytest.raises(PermanentError, match=f"AccessDenied: An explicit deny.*PutObject, R123.*{BUCKETS}"):
        (bucket / "file").write(b"")


def test_boto3s_newer_checksums_can_be_asked_for(bucket, relay, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    (bucket / "file").write(b"data")

    assert "x-amz-checksum-crc32" in relay.requests[0].headers


@pytest.mark.full
def test_minio_with_object_lock_and_a_kms_key_is_used_in_every_way(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIO_KMS_SECRET_KEY", "ours:" + "A" * 43 + "=")
    with minio_bucket(tmp_path):
        client, rule = boto3.Session().client("s3"), {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
        client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
        client.put_object_lock_configuration(
            Bucket="locked", ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
        )
        os.environ[BUCKETS] = json.dumps({"locked": {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "ours"}})

        use_in_every_way(S3Location("s3://locked"))

        head = client.head_object(Bucket="locked", Key="model/small")
        assert (head["ServerSideEncryption"], head["ObjectLockMode"]) == ("aws:kms", "GOVERNANCE")
        os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
        with pytest.raises(PermanentError, match="SignatureDoesNotMatch: The request signature"):
            S3Location("s3://locked/model/small").open()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s3cr3t", "must be JSON"),
        ('{"SSECustomerKey": "s3cr3t"}', "must be JSON with arguments for each bucket"),
        ('{"s3://logs": {"SSECustomerKey": "s3cr3t"}}', "Give the bucket's name"),
        ('{"logs": {"KmsKey": "s3cr3t"}}', "'KmsKey'. Choose from .*SSEKMSKeyId"),
        ('{"logs": {"SSECustomerKey": ["s3cr3t"]}}', "SSECustomerKey of logs must be text"),
    ],
)
def test_wrong_arguments_for_a_bucket_are_explained_without_their_values(bucket, monkeypatch, text, message):
    monkeypatch.setenv(BUCKETS, text)

    with pytest.raises(PermanentError, match=message) as refusal:
        (bucket / "file").read()
    assert "s3cr3t" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_SESSION_TOKEN", "s3cr3t\n"),
        ("AWS_ACCESS_KEY_ID", "s3cr3t\n"),
        (BUCKETS, json.dumps({"*": {"SSECustomerKey": "s3cr3t\n", "SSECustomerKeyMD5": "digest"}})),
    ],
)
def test_a_secret_with_a_line_break_is_refused_and_not_shown(bucket, monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    with pytest.raises(DaybreakError) as raised:
        (bucket / "file").read()
    assert "s3cr3t" not in "".join(traceback.format_exception(raised.value))
    assert isinstance(raised.value, PermanentError)
    assert "line break" in str(raised.value)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    ("refusal", "is_permanent"),
    [
        (Refusal(403, "AccessDenied", "Not authorized to perform kms:Decrypt"), True),
        (Refusal(400, "ExpiredToken", "The provided token has expired"), False),
        (Refusal(404, "NoSuchWebsite", "This is no store"), True),
    ],
)
def test_a_refusal_keeps_its_message_and_is_never_lost_data(bucket, relay, monkeypatch, read, refusal, is_permanent):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    relay.decide = lambda _: refusal

    with pytest.raises(DaybreakError, match=f"{refusal.code}: {refusal.message}") as raised:
        read(bucket / "file")
    assert (isinstance(raised.value, PermanentError), isinstance(raised.value, DamagedError)) == (is_permanent, False)


@pytest.mark.parametrize("read", READS)
def test_a_web_identity_without_its_token_is_not_lost_data(bucket, monkeypatch, tmp_path, read):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/ads")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token := tmp_path / "token"))

    with pytest.raises(PermanentError, match=f"^Cannot get credentials for .*{token}") as raised:
        read(bucket / "file")
    assert not isinstance(raised.value, DamagedError)
    token.write_text("a token")
    assert not (bucket / "file").exists()


def test_a_store_that_does_not_know_conditional_writes_says_so_at_once(bucket, relay):
    relay.decide = lambda request: Refusal(501, "NotImplemented") if "If-None-Match" in request.headers else None

    with pytest.raises(PermanentError, match=r"such as conditional writes\. NotImplemented"):
        require_conditional_writes(bucket)


def test_a_store_that_refuses_every_conditional_write_fails_the_probe(bucket, relay):
    def refuse(request):
        return Refusal(412, "PreconditionFailed") if request.method == "PUT" and "If-Match" in request.headers else None

    relay.decide = refuse
    with pytest.raises(PermanentError, match="refuses sound ones"):
        require_conditional_writes(bucket)


def test_executors_learn_how_to_talk_to_the_store_but_get_no_keys(monkeypatch):
    monkeypatch.setenv(BUCKETS, "{}")

    assert shared_variables() == {BUCKETS: "{}", "AWS_MAX_ATTEMPTS": "3"}


@pytest.mark.parametrize(
    ("file", "companion"),
    [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    ],
)
def test_an_identity_in_a_file_holds_on_another_host_only_if_that_has_the_file(tmp_path, file, companion):
    identity, others = {file: str(tmp_path / "token"), companion: "ours"}, {"AWS_REGION": "eu-west-1"}
    sent = for_another_host(identity | others | {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "/task"})

    assert not sent.keys() & identity.keys()
    assert on_this_host(sent) == others
    (tmp_path / "token").touch()
    assert on_this_host(sent) == identity | others


@pytest.mark.parametrize("library", [orc, parquet])
def test_a_refusal_in_the_middle_of_a_log_is_not_blamed_on_the_file(bucket, relay, library):
    with (bucket / "part").create() as file:
        library.write_table(
            pa.table({"click": [0, 1] * 10_000, "price": np.random.default_rng(0).random(20_000)}), file
        )
    layout = SimpleNamespace(location=bucket / "part")

    for good in (2, 3):  # opening takes two requests
        relay.requests.clear()
        relay.decide = lambda _, good=good: Refusal(403, "InvalidToken") if len(relay.requests) > good else None
        with pytest.raises(PermanentError, match=r"^S3 refused .*InvalidToken"), open_seekable(layout, "log") as stream:
            library.read_table(stream, **({"use_threads": False, "pre_buffer": False} if library is parquet else {}))
