"""The plugin, found by its entry point, in Airflow's own web application."""

import json
import re

import pytest

from tests.airflow.configs import config_in, stand_in, touch

pytestmark = pytest.mark.slow

SKIP = """echo '{"status": "skipped", "reasons": ["<script>alert(1)</script> daybreak gc CONFIG"]}'; exit"""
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
    manager = type(get_auth_manager())  # it knows only roles, so it is taught to keep one model's DAGs private
    usual = manager.is_authorized_dag
    manager.is_authorized_dag = lambda self, **ask: "test" not in (ask["details"].id or "") and usual(self, **ask)
    admin = as_role("admin")
    replies["outsider overview"] = client.get("/daybreak/models", headers=admin)
    replies["outsider models"] = client.get("/daybreak/dags/test/models", headers=admin)
    replies["outsider pin"] = client.post("/daybreak/dags/test/decide", data={"action": "pin"}, headers=admin)
    manager.is_authorized_dag = usual
    replies["stranger overview"] = client.get("/daybreak/models")
    replies["decisions"] = client.get("/api/v2/dags/test_decide/dagRuns", headers=as_role("viewer"))
answer({key: [got.status_code, got.text, got.headers.get("content-security-policy")] for key, got in replies.items()})
"""


def test_pages_need_a_login_and_leave_to_read_the_dag_and_run_no_script(airflow, tmp_path):
    config_in(tmp_path)
    touch(tmp_path, "logs/2026-03-01/a.csv")
    touch(tmp_path, "feed/models/feed_eu/champion.json", "typo.yaml")
    config_in(tmp_path / "feed", name="feed_eu")
    configs = ("daybreak.yaml", "feed/daybreak.yaml", "typo.yaml")
    variables = {"DAYBREAK_CONFIGS": ",".join(str(tmp_path / each) for each in configs)}
    python = stand_in(tmp_path, encode=SKIP, promote=SKIP)
    run = airflow.run_dag("test", {"run_conf": {"day": "2026-03-01"}}, DAYBREAK_PYTHON=python, **variables)
    assert (run["state"], run["tasks"]["train"][0], run["tasks"]["promote"][0]) == ("success", "skipped", "success")

    replies = airflow.ask(VISIT, **variables)

    assert {reply[0] for key, reply in replies.items() if key.startswith("stranger")} == {401}
    assert {reply[0] for key, reply in replies.items() if key.startswith("roleless")} == {403}
    status, page, policy = replies["viewer test/report"]
    assert (status, "default-src 'none'" in policy) == (200, True)
    assert "2026-03-01: skipped</h1>" in page
    assert f"&lt;/script&gt; daybreak gc {tmp_path}/daybreak.yaml" in page
    assert "There is no champion yet" in replies["viewer test/models"][1]
    assert "not a Daybreak DAG" in replies["viewer other/models"][1]
    assert "<form" not in replies["viewer test/models"][1]
    overview = replies["overview"][1]
    assert re.findall("<h1>(.*)</h1>", overview) == ["Cannot be read", "Cannot be read", "Needs attention"]
    assert all(text in overview for text in ("typo.yaml", "feed_eu/champion.json", 'href="dags/test/models"'))
    assert re.findall("<h1>(.*)</h1>", replies["outsider overview"][1]) == ["Cannot be read"] * 2
    assert replies["outsider models"][0] == replies["outsider pin"][0] == 403
    assert [replies[f"pin {who}"][0] for who in ("viewer", "op", "admin")] == [403, 403, 200]
    assert [run["triggering_user_name"] for run in json.loads(replies["decisions"][1])["dag_runs"]] == ["someone"]
