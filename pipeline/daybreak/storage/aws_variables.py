"""Daybreak's additions to AWS's variables, and which variables go to Spark's executors and to training hosts."""

import json
import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from daybreak.errors import PermanentError

ROLE = "AWS_DAYBREAK_ROLE"
"""The arguments of STS's AssumeRole, as JSON."""
SHARED = "AWS_DAYBREAK_SHARED"
"""The names, separated by commas, of the variables that Spark's tasks get from their driver."""
BUCKETS = "AWS_DAYBREAK_BUCKETS"
"""JSON that gives buckets, by name or pattern, the arguments of boto3's that their requests need."""
OFFERED = "AWS_DAYBREAK_OFFERED"
"""JSON of the launcher's variables that hold on another host only if it has the files that they name."""

BucketArguments = dict[str, dict[str, str | bool]]

_BUCKET_ARGUMENTS = {
    **dict.fromkeys(("ServerSideEncryption", "SSEKMSKeyId", "SSEKMSEncryptionContext"), str),
    **dict.fromkeys(("SSECustomerAlgorithm", "SSECustomerKey", "SSECustomerKeyMD5"), str),
    **dict.fromkeys(("RequestPayer", "ExpectedBucketOwner", "ACL", "StorageClass", "Tagging"), str),
    "BucketKeyEnabled": bool,
}
_ALWAYS_SHARED = (BUCKETS, "AWS_MAX_ATTEMPTS", "AWS_RETRY_MODE", "AWS_REQUEST_CHECKSUM_CALCULATION")
"""These say how to talk to the store, and nothing of who is talking."""
_FILES = {
    "AWS_WEB_IDENTITY_TOKEN_FILE": ("AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME"),
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": ("AWS_CONTAINER_CREDENTIALS_FULL_URI",),
    "AWS_SHARED_CREDENTIALS_FILE": (),
    "AWS_CONFIG_FILE": (),
    "AWS_CA_BUNDLE": (),
}
"""The variables that name a file, each with those that are useless without it."""
_NEVER_SENT = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"
"""It is answered only within one task of ECS."""


def bucket_arguments() -> BucketArguments:
    """Read and check the variable BUCKETS. Errors show none of its values, as one may be a key."""
    example = '{"my-bucket": {"ServerSideEncryption": "aws:kms"}}'
    try:
        buckets: BucketArguments = json.loads(os.environ.get(BUCKETS) or "{}")
        given = [(bucket, *item) for bucket, arguments in buckets.items() for item in arguments.items()]
    except (ValueError, AttributeError):
        raise PermanentError(f"{BUCKETS} must be JSON with arguments for each bucket, such as {example}.") from None
    for bucket, name, value in given:
        if "/" in bucket:
            raise PermanentError(f"{BUCKETS} has the address {bucket!r}. Give the bucket's name, as in {example}.")
        if name not in _BUCKET_ARGUMENTS:
            raise PermanentError(f"{BUCKETS} gives {bucket} {name!r}. Choose from {', '.join(_BUCKET_ARGUMENTS)}.")
        if not isinstance(value, kind := _BUCKET_ARGUMENTS[name]):
            raise PermanentError(f"{BUCKETS}: {name} of {bucket} must be {'text' if kind is str else 'true or false'}.")
    return buckets


def arguments_for(bucket: str, buckets: BucketArguments) -> dict[str, str | bool]:
    """Merge the arguments of every pattern that matches a bucket. Later ones win."""
    return {name: value for each in buckets if fnmatchcase(bucket, each) for name, value in buckets[each].items()}


def shared_variables() -> dict[str, str]:
    """Pick the AWS variables for Spark's executors.

    One of SHARED that is unset here is empty there, so that an executor's own session token cannot spoil our keys.
    """
    names = [*os.environ.get(SHARED, "").split(","), *(name for name in _ALWAYS_SHARED if name in os.environ)]
    return {name: os.environ.get(name, "") for name in names if name}


def for_another_host(variables: Mapping[str, str]) -> dict[str, str]:
    """Prepare variables for sending. Those that rest on a file of this host are only offered; see `on_this_host`."""
    sent = {name: value for name, value in variables.items() if name != _NEVER_SENT}
    offered = [
        (sent[file], {name: sent.pop(name) for name in (file, *others) if name in sent})
        for file, others in _FILES.items()
        if file in sent
    ]
    return sent | ({OFFERED: json.dumps(offered)} if offered else {})


def on_this_host(received: Mapping[str, str]) -> dict[str, str]:
    """Take the offered variables whose file is here too. Without a token's file, this host uses its own identity."""
    variables = dict(received)
    for path, offered in json.loads(variables.pop(OFFERED, "[]")):
        if os.access(Path(path).expanduser(), os.R_OK):
            variables |= offered
    return variables
