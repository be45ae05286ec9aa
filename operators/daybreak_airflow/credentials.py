"""An Airflow connection becomes AWS's variables, so its secrets reach no argument list."""

import json
import os
from typing import TYPE_CHECKING, Any

from daybreak.errors import PermanentError
from daybreak.storage.aws_variables import ROLE, SHARED

if TYPE_CHECKING:
    from airflow.sdk import Connection

_EXTRAS = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "profile_name": "AWS_PROFILE",
    "region_name": "AWS_DEFAULT_REGION",
}
_IDENTITY = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE")
_AIRFLOWS_OWN = ("AIRFLOW__", "AIRFLOW_CONN_")


def child_environment(connection: "Connection | None", extras: dict[str, Any] | None = None) -> dict[str, str]:
    """Copy our variables for a stage, without Airflow's own secrets.

    `extras` are the connection's, where the caller has read them already.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_AIRFLOWS_OWN)}
    if connection is None:
        return environment
    given = _variables(connection, connection.extra_dejson if extras is None else extras)
    if given.keys() & _IDENTITY:  # the worker's session token would spoil the connection's keys
        environment = {name: value for name, value in environment.items() if name not in _IDENTITY}
    if "AWS_ENDPOINT_URL" in given:
        environment.pop("AWS_ENDPOINT_URL_S3", None)
    return environment | given | {SHARED: ",".join(_for_executors(given))}


def missing_connection(name: str | None) -> PermanentError:
    return PermanentError(f"Airflow has no connection {name!r}. Add it, or correct airflow.aws_conn_id.")


def _variables(connection: "Connection", extras: dict[str, Any]) -> dict[str, str]:
    given = {name: extras.get(key) for key, name in _EXTRAS.items()}
    if connection.login:
        given |= {"AWS_ACCESS_KEY_ID": connection.login, "AWS_SECRET_ACCESS_KEY": connection.password}
    for service in ("s3", "sts"):
        settings = (extras.get("service_config") or {}).get(service) or {}
        given[f"AWS_ENDPOINT_URL_{service.upper()}"] = settings.get("endpoint_url")
    if role := extras.get("role_arn"):
        if (method := extras.get("assume_role_method") or "assume_role") != "assume_role":
            raise PermanentError(
                f"The connection {connection.conn_id} has assume_role_method {method!r}, and Daybreak knows only "
                "assume_role. Put the role in an AWS profile, and give the connection its profile_name."
            )
        given[ROLE] = json.dumps((extras.get("assume_role_kwargs") or {}) | {"RoleArn": role})
    return {name: str(value) for name, value in given.items() if value}


def _for_executors(given: dict[str, str]) -> list[str]:
    """Name the variables that Spark's executors get.

    A profile is in this machine's files, so executors keep their own identity.
    """
    names = given.keys() - {"AWS_PROFILE"}
    if "AWS_ACCESS_KEY_ID" in given:
        names |= {"AWS_SESSION_TOKEN"}
    if "AWS_ENDPOINT_URL" in given:
        names |= {"AWS_ENDPOINT_URL_S3"}
    return sorted(names)
