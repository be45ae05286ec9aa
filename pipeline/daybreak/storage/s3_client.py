"""Requests to S3. All go through boto3, so credentials and the endpoint are resolved in one way."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

import boto3
from botocore import credentials, exceptions
from botocore.config import Config
from botocore.session import get_session

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.aws_variables import ROLE
from daybreak.storage.location import ConflictError, Location

_PASSING_CODES = {"Throttling", "ThrottlingException", "RequestLimitExceeded", "ExpiredToken"}


def aws_session() -> boto3.Session:
    if not (role := os.environ.get(ROLE)):
        return boto3.Session()
    session = get_session()
    session.register_component("credential_provider", credentials.CredentialResolver([_Role(json.loads(role))]))
    return boto3.Session(botocore_session=session)


class _Role(credentials.CredentialProvider):
    METHOD = "assume-role"

    def __init__(self, arguments: dict[str, str]) -> None:
        self._arguments = {"RoleSessionName": "daybreak"} | arguments
        self._sts = boto3.Session().client("sts")

    def load(self) -> credentials.DeferredRefreshableCredentials:
        return credentials.DeferredRefreshableCredentials(self._assume, self.METHOD)

    def _assume(self) -> dict[str, str]:
        failure = f"Cannot assume the role {self._arguments['RoleArn']}"
        try:
            keys = self._sts.assume_role(**self._arguments)["Credentials"]
        except exceptions.ParamValidationError as error:
            raise PermanentError(f"{failure}. {error}. Correct the connection's assume_role_kwargs.") from None
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) >= 500 or code in _PASSING_CODES:
                raise TransientError(f"{failure}: {code}.") from None
            raise PermanentError(f"{failure}: {code}. Check the keys, and that the role trusts them.") from None
        return {
            "access_key": keys["AccessKeyId"],
            "secret_key": keys["SecretAccessKey"],
            "token": keys["SessionToken"],
            "expiry_time": keys["Expiration"].isoformat(),
        }


if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONFLICT_CODES = {"PreconditionFailed", "ConditionalRequestConflict"}
RETRIED_CODES = {"RequestTimeout", "SlowDown", "ExpiredToken"}
_client_lock = threading.Lock()


@contextmanager
def request(location: Location) -> Iterator["S3Client"]:
    """Yield a client, with its errors turned into ours, which name this location."""
    try:
        with _client_lock:
            s3 = _client(os.getpid(), tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))
        yield s3
    except exceptions.ClientError as error:
        raise _explain(error, location) from error
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound) as error:
        raise PermanentError(
            f"No credentials for {location}: {error}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        ) from error
    except exceptions.ParamValidationError as error:
        raise PermanentError(f"{location} is not a valid S3 address; write s3://bucket/prefix.") from error
    except exceptions.BotoCoreError as error:
        raise TransientError(f"S3 did not answer for {location}: {error}. Check AWS_ENDPOINT_URL.") from error


def _explain(error: exceptions.ClientError, location: Location) -> Exception:
    code = error.response.get("Error", {}).get("Code", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    if code == "NoSuchBucket":
        return PermanentError(f"The bucket of {location} does not exist. Create it, or correct the address.")
    if status == 404:
        return FileNotFoundError(f"{location} does not exist.")
    if code in CONFLICT_CODES:
        return ConflictError(f"{location} was changed by someone else.")
    if status >= 500 or status == 429 or code in RETRIED_CODES:
        return TransientError(f"S3 failed for {location}: {code}.")
    return PermanentError(
        f"S3 refused {location}: {code}. Check the credentials, and that they may list the bucket, get and put."
    )


@lru_cache(maxsize=4)
def _client(process: int, settings: tuple[tuple[str, str], ...]) -> "S3Client":
    """Make one client for each process, as connections do not survive a fork, and for each set of AWS variables."""
    config = Config(
        connect_timeout=10,
        read_timeout=120,
        max_pool_connections=32,
        retries={"mode": "standard", "total_max_attempts": 5},
        # Some S3-compatible stores keep the checksum framing in the object. Versions carry our own SHA-256.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return aws_session().client("s3", config=config)
