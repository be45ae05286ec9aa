"""An S3 server on loopback, which keeps its objects in memory."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock


def is_available() -> bool:
    return all(find_spec(name) for name in ("moto", "flask", "flask_cors"))


def loopback_environment(endpoint: str) -> dict[str, str]:
    """Copy this process's variables, with AWS settings that reach only the given endpoint."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "daybreak",
        "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
    }


@contextmanager
def s3_server() -> Iterator[str]:
    """Run the server, and yield its endpoint. Meanwhile this process and its children talk to no other store."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    try:
        with mock.patch.dict(os.environ, loopback_environment(endpoint), clear=True):
            yield endpoint
    finally:
        server.stop()
