"""A real S3 server for the proofs."""

import os
import shutil
import socket

import pytest

KEYS = {"AWS_ACCESS_KEY_ID": "daybreak", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
SETTINGS = {
    "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
    "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
    "MINIO_UPDATE": "off",
    "MINIO_CALLHOME_ENABLE": "off",
    "MINIO_BROWSER": "off",
}


def program(name, *folders):
    """Its path. Without it, the test is skipped."""
    if not (path := shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))):
        pytest.skip(f"{name} is not installed" + "; DAYBREAK_MINIO may name it" * (name == "minio"))
    return path


def minio_command(folder, address):
    minio = os.environ.get("DAYBREAK_MINIO") or program("minio")
    return [minio, "server", "--address", address, "--certs-dir", f"{folder}-certs", str(folder)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
