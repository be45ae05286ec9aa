"""The plugin, found by its entry point, in Airflow's own web application."""

import json

import pytest

from tests.airflow.configs import config_in, stand_in, touch

pytestmark = pytest.mark.slow

SKIP = """echo '{"status": "skipped", "reasons": ["<script>alert(1)</script>"]}'; exit"""
VISIT = """
from fastapi.testclient import TestClient
from airflow.api_fastapi.app import create_app, get_auth_manager
from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

with TestClient(create_app("core")) as client:
    def as_role(role):
        token = get_auth_manager().generate_jwt(SimpleAuthManagerUser(username="someone", role=role))
        return {"Authorization": f"Bearer {token}"}

    run = client.get("/api/v2/dags/test/dagRuns", headers=as_role("viewer")).json()["dag_runs"][0]["dag_run_id"]
    replies = {
        f"{who} {page}": client.get(f"/daybreak/dags/{page}", params={"run_id": run}, headers=headers)
        for who, headers in {"stranger": {}, "roleless": as_role(None), "viewer": as_role("viewer")}.items()
        for page in ("test/report", "test/models", "other/models")
    }
    for who, site in {"viewer": "same-origin", "op": "same-site", "admin": "same-origin"}.items():
        headers, form = as_role(who) | {"Sec-Fetch-Site": site}, {"action": "pin"}
        replies[f"pin {who}"] = client.post("/daybreak/dags/test/decide", data=form, headers=headers)
    replies["overview"] = client.get("/daybreak/models", headers=as_role("viewer"))
    replies["stranger overview"] = client.get("/daybreak/models")
    replies["decisions"] = client.get("/api/v2/dags/test_decide/dagRuns", headers=as_role("viewer"))
answer({key: [got.status_code, got.text, got.headers.get("content-security-policy")] for key, got in replies.items()})
"""


def test_pages_need_a_login_and_leave_to_read_the_dag_and_run_no_script(airflow, tmp_path):
    config_in(tmp_path)
    touch(tmp_path, "logs/2026-03-01/a.csv")
    variables = {"DAYBREAK_CONFIGS": tmp_path / "daybreak.yaml"}
    python = stand_in(tmp_path, encode=SKIP, promote=SKIP)
    run = airflow.run_dag("test", {"run_conf": {"day": "2026-03-01"}}, DAYBREAK_PYTHON=python, **variables)
    assert (run["state"], run["tasks"]["train"][0], run["tasks"]["promote"][0]) == ("success", "skipped", "success")

    replies = airflow.ask(VISIT, **variables)

    assert {reply[0] for key, reply in replies.items() if key.startswith("stranger")} == {401}
    assert {reply[0] for key, reply in replies.items() if key.startswith("roleless")} == {403}
    status, page, policy = replies["viewer test/report"]
    assert (status, "default-src 'none'" in policy) == (200, True)
    assert "2026-03-01: skipped</h1>" in page
    assert "&lt;script&gt;" in page
    assert "There is no champion yet" in replies["viewer test/models"][1]
    assert "not a Daybreak DAG" in replies["viewer other/models"][1]
    assert "<form" not in replies["viewer test/models"][1]
    assert replies["overview"][1].count('href="dags/test/models"') == replies["overview"][1].count("<h1>") == 1
    assert [replies[f"pin {who}"][0] for who in ("viewer", "op", "admin")] == [403, 403, 200]
    assert [run["triggering_user_name"] for run in json.loads(replies["decisions"][1])["dag_runs"]] == ["someone"]
