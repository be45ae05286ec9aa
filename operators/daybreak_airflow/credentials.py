"""An Airflow connection becomes AWS's variables, so its secrets reach no argument list."""

import os
from typing import TYPE_CHECKING

from daybreak.errors import PermanentError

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


def child_environment(connection: "Connection | None", extras: dict[str, object] | None = None) -> dict[str, str]:
    """Ours, without Airflow's own secrets. `extras` are the connection's, where the caller has read them already."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_AIRFLOWS_OWN)}
    if connection is None:
        return environment
    extras = connection.extra_dejson if extras is None else extras
    if extras.get("role_arn"):
        raise PermanentError(
            f"The connection {connection.conn_id} has role_arn, and Daybreak does not assume roles itself. "
            "Put the role in an AWS profile, and give the connection its profile_name."
        )
    given = {name: extras.get(key) for key, name in _EXTRAS.items()}
    if connection.login:
        given |= {"AWS_ACCESS_KEY_ID": connection.login, "AWS_SECRET_ACCESS_KEY": connection.password}
    if any(given[name] for name in _IDENTITY):  # the worker's session token would spoil the connection's keys
        environment = {name: value for name, value in environment.items() if name not in _IDENTITY}
    if given["AWS_ENDPOINT_URL"]:
        environment.pop("AWS_ENDPOINT_URL_S3", None)
    return environment | {name: str(value) for name, value in given.items() if value}
