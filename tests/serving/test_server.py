import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient

from daybreak.consumer import load_champion, load_version
from daybreak.registry import decisions
from daybreak.registry.store import Registry
from daybreak.serving.server import MOST_BYTES, MOST_ROWS, VERSION_HEADER, Follower, make_app
from daybreak.storage.uris import locate
from tests.projects import copy_of

ROWS = [
    {"price": 9.5, "user": "u1", "item": "i2", "tags": ["t1", "t2"]},
    {"price": None, "user": "u1", "item": "i3", "tags": []},
]
PREDICT = "/v1/models/test:predict"


def client_of(follower):
    follower.load()
    return TestClient(make_app("test", follower))


@pytest.fixture(scope="module")
def client(two_days):
    return client_of(Follower(two_days.registry))


def test_rows_columns_and_a_context_get_the_consumers_scores(two_days, client):
    scores = pytest.approx(load_champion(two_days.registry.root.uri).score(ROWS).tolist())
    tensors = (
        '{"price": [9.5, NaN], "user": ["u1", {"b64": "dTE="}], "item": ["i2", "i3"], "tags": [["t1", "t2"], ["", ""]]}'
    )
    candidates = [{name: value for name, value in row.items() if name != "user"} for row in ROWS]
    number = client.get("/v1/models/test").json()["model_version_status"][0]["version"]

    assert client.post(PREDICT, json={"instances": ROWS}).json() == {"predictions": scores}
    assert client.post(PREDICT, content=f'{{"inputs": {tensors}}}').json() == {"outputs": scores}
    assert (
        client.post(PREDICT, json={"context": {"user": "u1"}, "instances": candidates}).json()["predictions"] == scores
    )
    assert client.post(f"/v1/models/test/versions/{number}:predict", json={"instances": ROWS}).status_code == 200
    assert client.post(PREDICT, json={"instances": []}).json() == {"predictions": []}


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("{", 400, "not valid JSON"),
        ([1], 400, "'instances'"),
        ({"instances": ROWS, "inputs": {}}, 400, "either"),
        ({"instances": ROWS, "contxt": {}}, 400, "'contxt'"),
        ({"instances": ROWS, "context": []}, 400, "'context'"),
        ({"instances": ROWS, "signature_name": "other"}, 400, "'signature_name'"),
        ({"instances": [1]}, 400, "'instances'"),
        ({"instances": [{"user": "u1"}]}, 400, "'price'"),
        ({"instances": [ROWS[0], ROWS[0] | {"price": "abc"}]}, 400, "Row 1 has 'abc' for 'price'"),
        ({"instances": [ROWS[0], ROWS[0] | {"user": {"id": 1}}]}, 400, "'user'"),
        ({"instances": [ROWS[0] | {"user": "\ud800"}]}, 400, "'user'"),
        ({"instances": [ROWS[0] | {"tags": [{"a": 1}]}]}, 400, "'tags'"),
        ({"instances": [{}], "context": ROWS[0] | {"price": [1, 2]}}, 400, "The context has [1, 2] for 'price'"),
        ({"inputs": {"price": 1}}, 400, "'price'"),
        ({"inputs": {"price": [1], "user": [], "item": [], "tags": []}}, 400, "'user' has 0 values"),
        ({"instances": [{}] * (MOST_ROWS + 1)}, 413, "Split it"),
        (" " * (MOST_BYTES + 1), 413, "Split it"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_by_name(client, body, code, words):
    reply = client.post(PREDICT, content=body if isinstance(body, str) else json.dumps(body))

    assert reply.status_code == code
    assert words in reply.json()["error"]


@pytest.mark.slow
def test_a_signature_says_whether_a_column_that_is_derived_under_its_own_name_is_raw(joined):
    client, model = client_of(Follower(joined.registry)), load_champion(joined.registry.root.uri)
    context, rows = dict.fromkeys(model.inputs) | {"item": "i2"}, [{"price": 30}]

    def ask(**more):
        return client.post(PREDICT, json={"context": context, "instances": rows} | more).json()

    assert "'raw' or 'derived'" in ask()["error"]
    assert ask(signature_name="raw") == {"predictions": model.score(rows, context, raw=True).tolist()}
    assert ask(signature_name="derived") == {"predictions": model.score(rows, context, raw=False).tolist()}
    assert ask(signature_name="raw") != ask(signature_name="derived")


def test_it_describes_the_model_and_knows_no_other(two_days, client):
    metadata = client.get("/v1/models/test/metadata").json()["metadata"]
    inputs = metadata["signature_def"]["signature_def"]["serving_default"]["inputs"]

    assert metadata["daybreak"]["version"] == two_days.results[1].version
    assert (inputs["price"]["dtype"], len(inputs["tags"]["tensor_shape"]["dim"])) == ("DT_FLOAT", 2)
    for path in ("/v1/models/other:predict", "/v1/models/test/versions/1:predict"):
        assert client.post(path, json={"instances": ROWS}).status_code == 404


def test_no_request_fails_while_the_champion_changes(project):
    client, stop, root = client_of(follower := Follower(project.registry)), threading.Event(), project.registry.root.uri
    expected = {name: load_version(root, name).score(ROWS).tolist() for name in (project.first, project.second)}

    def ask():
        replies = [client.post(PREDICT, json={"instances": ROWS})]
        while not stop.is_set():
            replies.append(client.post(PREDICT, json={"instances": ROWS}))
        return [*replies, client.post(PREDICT, json={"instances": ROWS})]

    assert ask_once(client) == project.second
    with ThreadPoolExecutor(2) as pool:
        asking = [pool.submit(ask) for _ in range(2)]
        try:
            decisions.rollback(project.registry, None, False, "")
            follower.refresh()
        finally:
            stop.set()
    for replies in (each.result() for each in asking):
        assert all(each.json() == {"predictions": expected[each.headers[VERSION_HEADER]]} for each in replies)
        assert replies[-1].headers[VERSION_HEADER] == project.first


def ask_once(client):
    return client.post(PREDICT, json={"instances": ROWS}).headers[VERSION_HEADER]


def test_a_damaged_champion_leaves_the_old_one_serving_until_it_is_restored(project):
    client, third = client_of(follower := Follower(project.registry)), project.run(3).version
    whole = (file := project.registry.folder(third) / "saved_model/weights.json").read()
    file.write(b"rot")
    follower.refresh()

    assert ask_once(client) == project.second
    assert client.get("/health").json()["status"] == "stale"
    for line in ("daybreak_model_stale 1.0", 'daybreak_requests_total{code="200"} 1.0', "daybreak_rows_total 2.0"):
        assert line in client.get("/metrics").text
    file.write(whole)
    follower.refresh()
    assert client.get("/health").json() == {"status": "ok", "version": third, "error": None}


def test_without_a_champion_it_is_not_ready(tmp_path):
    client = client_of(Follower(Registry(locate(tmp_path))))

    assert client.get("/health").status_code == client.post(PREDICT, json={"instances": ROWS}).status_code == 503


@pytest.mark.full
def test_the_command_serves_a_network_on_loopback_and_follows_a_rollback(two_network_days, tmp_path):
    project = copy_of(two_network_days, tmp_path)
    command = [sys.executable, "-m", "daybreak", "serve", project.path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, httpx.Client(trust_env=False) as http:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            replies = [http.post(f"{url}:predict", json={"instances": ROWS}, timeout=60)]
            large = http.post(f"{url}:predict", content=bytes(2 * MOST_BYTES), headers={"Connection": "close"})
            assert large.status_code == 413
            decisions.rollback(project.registry, None, False, "")
            while replies[-1].headers[VERSION_HEADER] != project.first:
                replies.append(http.post(f"{url}:predict", json={"instances": ROWS}, timeout=60))
        finally:
            server.terminate()

    assert {reply.status_code for reply in replies} == {200}
    for reply, name in ((replies[0], project.second), (replies[-1], project.first)):
        assert reply.json()["predictions"] == pytest.approx(load_version(project.registry.root.uri, name).score(ROWS))
