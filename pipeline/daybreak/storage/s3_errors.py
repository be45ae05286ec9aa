"""What boto3's errors mean to Daybreak. Each keeps AWS's own message, and only S3 can say that an object is absent."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from boto3.exceptions import RetriesExceededError
from botocore import exceptions
from botocore.parsers import ResponseParserError
from s3transfer.exceptions import S3DownloadFailedError
from urllib3.exceptions import HTTPError

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.aws_variables import BUCKETS, ROLE
from daybreak.storage.location import AccessError, ConflictError, Location, NoSpaceError
from daybreak.storage.outages import CutShortError, OutageError

CUT_SHORT = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError, HTTPError)
"""What reading a reply's body may raise. botocore lets urllib3's errors of TLS through."""

_NO_ANSWER = (exceptions.ConnectionError, exceptions.HTTPClientError, ResponseParserError, RetriesExceededError)
_NO_CREDENTIALS = (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound)
_ABSENT_CODES = {"NoSuchKey", "NotFound", "404"}
_CONFLICT_CODES = {"PreconditionFailed", "ConditionalRequestConflict", "412"}
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_PASSING_CODES = {
    *("RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "KMS.ThrottlingException"),
    *("RequestLimitExceeded", "IDPCommunicationError", "BadDigest", "IncompleteBody", "NoSuchUpload"),
}
_NOT_IMPLEMENTED, _STORE_FULL = 501, 507


@contextmanager
def explained(location: Location) -> Iterator[None]:
    """Turn the errors of a request for this location into ours."""
    try:
        yield
    except Exception as error:
        if _is_bad_header(error):  # its message, and so any traceback with it, quotes the header
            raise AccessError(
                f"Cannot send a request for {location}: a key, a token or a value in {BUCKETS} has a line break. "
                "Remove it."
            ) from None
        if ours := _translated(error, location):
            raise ours from error
        raise


def _is_bad_header(error: Exception) -> bool:
    return isinstance(error, exceptions.HTTPClientError) and "Invalid header value" in str(error)


def _translated(error: Exception, location: Location) -> Exception | None:
    if isinstance(error, exceptions.ClientError):
        return _refusal(error, location)
    if isinstance(error, _NO_ANSWER + CUT_SHORT):
        return OutageError(f"S3 did not answer for {location}: {error}. Check the network, and AWS_ENDPOINT_URL.")
    if isinstance(error, S3DownloadFailedError):
        return ConflictError(f"{location} was changed by someone else.")
    if isinstance(error, exceptions.CredentialRetrievalError):
        return OutageError(f"Cannot get credentials for {location}: {error}")
    if isinstance(error, _NO_CREDENTIALS):
        return AccessError(
            f"No credentials for {location}: {error}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
            "or give this host a role."
        )
    if isinstance(error, exceptions.ParamValidationError):
        return PermanentError(f"{location} is not a valid S3 address; write s3://bucket/prefix. {error}")
    if isinstance(error, exceptions.BotoCoreError):
        return AccessError(f"Cannot use {location}: {error}. Correct AWS's variables or profile.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NoSpaceError(f"There is no space left for a copy of {location}. Free that disk, or set TMPDIR.")
    if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):  # such as a web identity's token
        return AccessError(
            f"Cannot get credentials for {location}: {error}. Correct the AWS variable or profile that names this file."
        )
    return None


def _has_body(error: exceptions.ClientError) -> bool:
    headers = error.response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return error.operation_name != "HeadObject" and headers.get("content-length") != "0"


def _role() -> str:
    return json.loads(os.environ.get(ROLE) or "{}").get("RoleArn") or os.environ.get("AWS_ROLE_ARN", "of the profile")


def _refusal(error: exceptions.ClientError, location: Location) -> Exception:
    reply, metadata = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
    code, status = reply.get("Code", ""), metadata.get("HTTPStatusCode", 500)
    said = ": ".join(filter(None, (code, (reply.get("Message") or "").rstrip(". "))))
    said += f" ({', '.join(filter(None, (error.operation_name, metadata.get('RequestId'))))})."
    # An upload's last request can fail within a reply of 200, to which botocore gives the status 500.
    is_passing = code in _PASSING_CODES or status in (408, 429) or (status >= 500 and status != _NOT_IMPLEMENTED)
    if code in _EXPIRED_CODES:
        return TransientError(f"The credentials for {location} have expired. {said} Renew them.")
    if error.operation_name.startswith(("AssumeRole", "GetRoleCredentials")):
        failure = f"Cannot assume the role {_role()} for {location}. {said}"
        return OutageError(failure) if is_passing else AccessError(f"{failure} Check that it trusts this identity.")
    if code == "NoSuchBucket":
        return PermanentError(f"The bucket of {location} does not exist. Create it, or correct the address.")
    if code == str(status) and status in (400, 404, 409, 412, 416) and _has_body(error):  # botocore found no code in it
        return CutShortError(f"The reply for {location} was cut short, or is not S3's. {said} Check AWS_ENDPOINT_URL.")
    if code in _ABSENT_CODES:
        return FileNotFoundError(f"{location} does not exist.")
    if code in _CONFLICT_CODES:
        return ConflictError(f"{location} was changed by someone else.")
    if is_passing:
        return (TransientError if status == _STORE_FULL else OutageError)(f"S3 failed for {location}. {said}")
    if status == _NOT_IMPLEMENTED:
        return AccessError(
            f"The store of {location} lacks a part of S3, such as conditional writes. {said} Use AWS S3, a current "
            "MinIO, or a folder."
        )
    if code == "InvalidObjectState":  # like expiry, this is the fate of old logs, and no fault of the store
        return PermanentError(f"{location} has been archived. {said} Restore it.")
    return AccessError(
        f"S3 refused {location}. {said} Check the endpoint and the credentials, and that they may list the bucket, get "
        f"and put. If the bucket requires encryption headers or is requester-pays, set {BUCKETS}."
    )
