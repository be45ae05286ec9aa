"""Assume a role. Each process does so for itself, and again before the keys expire: training outlasts them."""

import json
import os

import boto3
from botocore import credentials, exceptions
from botocore.session import get_session

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.variables import ROLE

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
