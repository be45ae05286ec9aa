"""Against a server that plays both STS and S3, and says which keys it was shown."""

import json
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest

from daybreak.errors import PermanentError
from daybreak.storage.aws_variables import ROLE
from daybreak.storage.s3 import S3Location

KEYS = (
    "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>role{}</AccessKeyId><Expiration>{}</Expiration>"
    "<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken></Credentials></AssumeRoleResult>"
    "</AssumeRoleResponse>"
)
DENIED = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>Not you.</Message></Error></ErrorResponse>"
FILE = S3Location("s3://bucket/file")


@pytest.fixture
def assume(monkeypatch):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(form := dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
            expiry = datetime.now(UTC) + timedelta(minutes=5 if form["RoleArn"].endswith("brief") else 60)
            is_trusted = (self.signer(), form.get("ExternalId")) == ("daybreak", "ours")
            self.reply(*((200, KEYS.format(len(asked), expiry.isoformat())) if is_trusted else (403, DENIED)))

        def do_GET(self):
            self.reply(200, self.signer())

        def signer(self):
            return re.search(r"Credential=(\w+)", self.headers["Authorization"])[1]

        def reply(self, status, body):
            self.send_response(status)
            self.send_header("ETag", "a")
            self.end_headers()
            self.wfile.write(body.encode())

    def as_role(name, **arguments):
        monkeypatch.setenv(ROLE, json.dumps({"RoleArn": f"arn:aws:iam::123456789012:role/{name}"} | arguments))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield as_role
        server.shutdown()


@pytest.mark.parametrize(("role", "signers"), [("lasting", [b"role1", b"role1"]), ("brief", [b"role1", b"role2"])])
def test_requests_have_the_roles_keys_which_are_renewed_before_they_expire(assume, role, signers):
    assume(role, ExternalId="ours")

    assert [FILE.read(), FILE.read()] == signers


@pytest.mark.parametrize(
    ("arguments", "message"), [({"ExternalId": "theirs"}, "AccessDenied: Not you"), ({"Nope": 1}, "assume_role_kwargs")]
)
def test_a_role_that_cannot_be_assumed_is_named_and_not_retried(assume, arguments, message):
    assume("ads", **arguments)

    with pytest.raises(PermanentError, match=f"(?s)Cannot assume the role .*role/ads.*{message}"):
        FILE.read()
