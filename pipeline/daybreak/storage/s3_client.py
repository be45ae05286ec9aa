"""Requests to S3. All go through boto3, so credentials, the endpoint and each bucket's headers are settled once."""

import base64
import hashlib
import json
import os
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import boto3
from botocore import credentials, exceptions
from botocore.config import Config
from botocore.model import OperationModel
from botocore.session import Session

from daybreak.errors import PermanentError
from daybreak.storage.aws_variables import ROLE, BucketArguments, arguments_for, bucket_arguments
from daybreak.storage.location import Location
from daybreak.storage.outages import retried
from daybreak.storage.s3_errors import explained

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")
_DEFAULTS = {
    # Some S3-compatible stores keep the framing of boto3's newer checksums in the object. Uploads carry Content-MD5.
    name: (name, f"AWS_{name.upper()}", "when_required", None)
    for name in ("request_checksum_calculation", "response_checksum_validation")
}
_lock = threading.Lock()


class _Connection(NamedTuple):
    client: "S3Client"
    max_attempts: int | None
    """From AWS_MAX_ATTEMPTS or the profile."""


def request(location: Location, action: Callable[["S3Client"], T]) -> T:
    """Call an action with a client, and again through an outage. Its errors become ours, which name the location."""
    variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _lock, explained(location):
        client, max_attempts = _connect(os.getpid(), variables)

    def attempt() -> T:
        with explained(location):
            return action(client)

    return retried(attempt, max_attempts)


@lru_cache(maxsize=4)
def _connect(process: int, variables: tuple[tuple[str, str], ...]) -> _Connection:
    """Make one client for each process, as connections do not survive a fork, and for each set of AWS variables."""
    session = Session(session_vars=_DEFAULTS)
    try:
        if (own := session.get_credentials()) is None:  # a client would go without for ever
            raise exceptions.NoCredentialsError
        if role := os.environ.get(ROLE):
            provider = _AssumedRole(session, own, json.loads(role))
            session = Session(session_vars=_DEFAULTS)
            session.register_component("credential_provider", credentials.CredentialResolver([provider]))
        config = Config(connect_timeout=10, max_pool_connections=32)
        client = boto3.Session(botocore_session=session).client("s3", config=config)
    except ValueError as error:
        raise PermanentError(f"An AWS setting is not valid: {error}. Correct the variable or the profile.") from error
    client.meta.events.register("provide-client-params.s3", partial(_add_arguments, bucket_arguments()))
    for operation in ("PutObject", "UploadPart"):
        client.meta.events.register(f"before-call.s3.{operation}", _add_md5)
    return _Connection(client, session.get_config_variable("max_attempts"))


def _add_arguments(buckets: BucketArguments, params: dict[str, Any], model: OperationModel, **_: object) -> None:
    """Give a request those of its bucket's arguments that its operation takes."""
    taken = model.input_shape.members if model.input_shape else {}
    params.update({name: value for name, value in arguments_for(params["Bucket"], buckets).items() if name in taken})


def _add_md5(params: dict[str, Any], **_: object) -> None:
    """Give an upload the checksum that every store knows. A bucket with Object Lock refuses one that has none."""
    body, digest = params["body"], hashlib.md5(usedforsecurity=False)
    start = body.tell()
    while chunk := body.read(1 << 20):
        digest.update(chunk)
    body.seek(start)
    params["headers"]["Content-MD5"] = base64.b64encode(digest.digest()).decode()


class _AssumedRole(credentials.CredentialProvider):
    """A role's keys, which botocore fetches on first use and again before they expire."""

    METHOD = "assume-role"

    def __init__(self, session: Session, own: credentials.Credentials, arguments: dict[str, str]) -> None:
        self._role, arguments = arguments["RoleArn"], {"RoleSessionName": "daybreak"} | arguments
        self._fetcher = credentials.AssumeRoleCredentialFetcher(session.create_client, own, self._role, arguments)

    def load(self) -> credentials.DeferredRefreshableCredentials:
        return credentials.DeferredRefreshableCredentials(self._fetch, self.METHOD)

    def _fetch(self) -> Any:
        try:
            return self._fetcher.fetch_credentials()
        except exceptions.ParamValidationError as error:
            raise PermanentError(
                f"Cannot assume the role {self._role}. {error}. Correct the connection's assume_role_kwargs."
            ) from None
