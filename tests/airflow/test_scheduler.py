"""A real scheduler, with real decisions in a real registry. Only the stages before `promote` are pretended."""

import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime

import psutil
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from daybreak.registry import decisions
from daybreak.storage.s3 import S3Location
from daybreak_airflow.schedule import next_start
from tests.airflow.browser import PATIENCE, logged_in
from tests.airflow.configs import stand_in, wait_until
from tests.airflow.receivers import Mail, Statsd, receiving
from tests.airflow.server import up
from tests.runs import Project, day, logged

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.timeout(1800)]

NOTIFIER = {
    "notifier": "airflow.providers.smtp.notifications.smtp.SmtpNotifier",
    "arguments": {"to": "ml@example.com", "subject": "{{ subject }}", "html_content": "{{ message | e }} {{ link }}"},
}
BAD, BROKEN, SLOW = day(3), day(4), day(5)
PROGRESS = "train on 2 ranks: 100/400 loss 0.4321, about 3 min left"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    # The clean-up comes twelve hours later, so both DAGs are hours overdue.
    start = f"{(datetime.now(UTC).hour + 6) % 24}:00"
    settings = {"approval": "always", "retries": 0, "start_at": start, "notify": [NOTIFIER]}
    folder = tmp_path_factory.mktemp("project")
    (bucket := S3Location("s3://scheduled")).create_bucket()
    places = {"workdir": f"{folder}/work", "registry": f"{bucket}/models"}
    source = {"path": f"{folder}/logs/{{day}}/*.csv", "timestamp": "ts"}
    project = Project(folder, days=5, airflow=settings, source=source, **places)
    project.write(3, logged(3).rows.drop_columns("price").append_column("price", pa.array([1] * 6000)))
    project.run(1)
    project.run(2, mode="dry_run")
    project.run(3)
    return project


@pytest.fixture(scope="module")
def server(project):
    folder, real = project.folder, ("propose", "approve", "rollback", "gc", "exclude", "pin")
    python = stand_in(
        folder,
        real,
        check=f'[ $6 != {BAD} ] || exec {sys.executable} "$@"',
        convert=f"[ $6 != {BROKEN} ] || {{ echo 'Error: part.csv is cut short.' >&2; exit 2; }}",
        train=f"[ $6 != {SLOW} ] || {{ echo {PROGRESS} >&2; until [ -e {folder}/stop ]; do sleep 1; done; exit 1; }}",
    )
    (config := S3Location("s3://scheduled/test.yaml")).write(project.path.read_bytes())
    with receiving(Mail) as mail, receiving(Statsd) as statsd:
        smtp = {"disable_tls": True, "disable_ssl": True, "from_email": "airflow@example.com"}
        variables = {
            "AIRFLOW_CONN_SMTP_DEFAULT": {"conn_type": "smtp", "host": "127.0.0.1", "port": mail.port, "extra": smtp},
            "AIRFLOW__METRICS__STATSD_ON": "true",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": statsd.port,
        }
        with up(config, folder / "airflow", DAYBREAK_PYTHON=python, **variables) as server:
            server.mail, server.statsd = mail.received, statsd.received
            server.api("dags/test", "PATCH", is_paused=False)  # as the trigger form does
            server.dry_run = server.trigger("test", day=str(BROKEN), dry_run=True)
            yield server


@pytest.fixture(scope="module")
def browser(server, project):
    with logged_in(server, project.folder) as browser:
        yield browser


def report_of(run):
    return f"{run.path.replace('dagRuns', 'runs')}/plugin/daybreak-report"


def subjects(server):
    return [message["Subject"] for message in server.mail]


def request_of(run, times=1):
    run.reach("held", "awaiting_input")
    # Airflow fails a task that is answered before its scheduler has heard of the pause, which takes it a second.
    heard = f"state success for task instance TaskInstanceKey(dag_id='test', task_id='held', run_id='{run.id}'"
    wait_until(lambda: (run.home / "services/scheduler.log").read_text().count(heard) >= times)
    return run.api(f"{run.path}/taskInstances/held/-1/hitlDetails")["options"][0]


def answer(run, option, reason=None):
    run.api(
        f"{run.path}/taskInstances/held/-1/hitlDetails",
        "PATCH",
        chosen_options=[option],
        params_input={"reason": reason},
    )
    return run.finish()


def test_everything_listens_on_loopback_and_the_password_is_private(server):
    sockets = [each for process in psutil.Process(server.process.pid).children(True) for each in sockets_of(process)]

    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert (server.home / "passwords.json").stat().st_mode & 0o077 == 0
    assert not any(server.password in log.read_text() for log in (server.home / "services").iterdir())


def sockets_of(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_a_dry_run_that_switches_the_dag_on_causes_no_real_run(project, server):
    [woken] = wait_until(lambda: server.runs("test", "scheduled"))

    assert {task for task, state in woken.finish().items() if state != "skipped"} <= {"day", "champion_too_old"}
    assert "test: a dry run has switched it on" in subjects(server)


def test_from_a_held_model_to_its_approval_and_its_rollback(project, server, browser):
    first = project.registry.pointer().champion
    stale, ignored = (server.trigger("test", day=str(day(2))) for _ in range(2))
    old_option = request_of(stale)
    assert old_option == request_of(ignored) == f"Promote {stale.xcom('promote')['version']} over {first}"

    with closing(sqlite3.connect(server.home / "airflow.db", timeout=60)) as database, database:
        request = "task_id = 'held' and run_id = ?", [ignored.id]
        [expiry] = database.execute(
            f"select trigger_timeout from task_instance where {request[0]}", request[1]
        ).fetchone()
        database.execute(f"update task_instance set trigger_timeout = start_date where {request[0]}", request[1])
    expected = next_start(project.config(), datetime.now(UTC))
    assert abs(datetime.fromisoformat(f"{expiry}Z") - expected).total_seconds() < 300
    assert ignored.finish()["approve"] == "skipped"
    assert server.api(ignored.path)["note"] == f"Daybreak: {day(2)}, expired"

    cleared = {"dag_run_id": ignored.id, "task_ids": ["held"], "include_downstream": True}
    server.api("dags/test/clearTaskInstances", "POST", dry_run=False, only_failed=False, **cleared)
    request_of(ignored, times=2)
    assert answer(ignored, "Decline", "Not today.")["promoted"] == "skipped"
    browser.open(report_of(ignored))
    browser.sees("Declined by admin", "declined", within="h1")
    browser.rest()

    second = project.run(2, "train.warm_start=false", mode="propose").version
    fresh = server.trigger("test", day=str(day(2)), start_fresh=True)
    assert answer(stale, old_option)["promoted"] == "skipped"
    assert (project.registry.pointer().champion, server.announced()) == (first, [])

    option = request_of(fresh)
    browser.open(f"{fresh.path.replace('dagRuns', 'runs')}/tasks/held/required_actions")
    browser.page.locator("input[name=element_reason]").fill("It looks sound.")
    browser.photograph("request")
    browser.page.get_by_role("button", name=option).click()
    wait_until(lambda: fresh.tasks()["held"] != "awaiting_input")
    browser.rest()
    assert fresh.finish()["promoted"] == "success"
    answers = [(event.action, event.by) for event in project.registry.pointer().history[1:-1]]
    assert answers == [("expire", "airflow"), ("decline", "admin"), ("void", "admin")]
    assert project.registry.pointer().history[-1].reason == "It looks sound."
    assert (project.registry.pointer().champion, project.registry.pointer().history[-1].by) == (second, "admin")

    repeat = server.trigger("test", day=str(day(2)), start_fresh=True)
    assert (repeat.finish()["promoted"], repeat.xcom("promote")["status"]) == ("skipped", "promoted")

    (rollback := server.trigger("test_rollback", reason="--bad; day")).finish()
    assert (project.registry.pointer().champion, project.registry.pointer().history[-1].reason) == (first, "--bad; day")
    assert [(each["version"], each["action"]) for each in server.announced()] == [
        (second, "promote"),
        (first, "rollback"),
    ]

    link = server.api(f"{fresh.path}/taskInstances/train/links")["extra_links"]["Report"]
    browser.open(link)
    browser.sees("Rolled back by admin", "rolled-back", within="h1")
    browser.sees(second)
    browser.rest()
    told = [message["Subject"] for message in server.mail if link in message.get_body().get_content()]
    assert f"test: the model of {day(2)} is held" in told

    history = decisions.force(project.registry, project.registry.version(second), "A better one.").history
    server.api(f"{rollback.path}/clear", "POST", dry_run=False)
    assert rollback.finish() == {"rollback": "success", "announce": "skipped"}
    assert project.registry.pointer().history == history


def test_the_rollback_form_offers_versions_and_says_what_it_excludes(project, server, browser):
    [first] = project.registry.pointer().earlier_champions

    browser.open("dags/test/plugin/daybreak-models")
    browser.tab.get_by_text("Roll back", exact=True).first.click()
    browser.sees(f"{first} excludes {day(2)}", "rollback-form")
    browser.tab.get_by_role("button", name="Roll back").click()
    browser.sees(f"The champion is {first}. Excluded days: {day(2)}.", "done")
    browser.rest()
    assert project.registry.pointer().history[-1].by == "admin"


def test_a_bad_day_is_accepted_and_the_champion_pinned_without_a_terminal(project, server, browser):
    run = server.trigger("test", day=str(BAD))
    assert run.finish("failed")["check"] == "failed"

    browser.open(report_of(run))
    browser.sees(f"daybreak run s3://scheduled/test.yaml --day {BAD}", "bad-day")
    browser.tab.get_by_role("button", name="Accept the day").click()
    browser.sees(f"Accepted days: {BAD}.")
    browser.tab.get_by_role("link", name="Health and history").click()
    browser.tab.get_by_text("Pin the champion").click()
    browser.tab.get_by_role("button", name="Pin", exact=True).click()
    browser.sees("and is pinned")
    browser.rest()

    pointer = project.registry.pointer()
    assert (pointer.accepted_days, pointer.pin.by) == ({BAD}, "admin")
    decisions.unpin(project.registry, "")


def test_a_run_shows_its_progress_and_a_failed_one_its_cause(project, server, browser):
    slow, broken = server.trigger("test", day=str(SLOW)), server.dry_run
    slow.reach("train", "running")
    browser.open(report_of(slow))
    browser.sees(PROGRESS, "progress")
    (project.folder / "stop").touch()
    browser.sees(f"{SLOW}: failed in train", within="h1")

    broken.finish("failed")
    browser.open("plugin/daybreak")
    browser.sees("Failing", "overview", within="h1")
    browser.tab.get_by_role("link", name="test", exact=True).click()
    browser.tab.get_by_role("link", name=str(BROKEN)).click()
    browser.sees("part.csv is cut short.")
    browser.sees("clear convert in Airflow", "failed")
    assert server.api(broken.path)["note"] == f"Daybreak: {BROKEN}, failed in convert"
    assert "test: convert failed" in subjects(server)

    browser.open("dags/test/runs")
    browser.page.get_by_text(broken.id[:20]).first.wait_for()
    browser.photograph("airflows-runs")
    browser.page.evaluate("localStorage.setItem('theme', 'dark')")
    browser.open("dags/test/plugin/daybreak-models")
    browser.sees("Failing", "dark", within="h1")
    expect(browser.tab.locator("body")).to_have_css("background-color", "rgb(14, 21, 35)")
    browser.tab.get_by_role("link", name="Airflow's runs").click()
    browser.sees(f"{BROKEN}failed{broken.id}", "runs")
    browser.rest()


def test_figures_reach_statsd(server):
    assert {"airflow.daybreak.health:2|g", "airflow.daybreak.by_model.test.health:2|g"} <= set(server.statsd)
    sent = {line.partition(":")[0].removeprefix("airflow.daybreak.") for line in server.statsd}
    assert {"champion_age_days", "champion_auc", "by_model.test.stage_duration.train"} <= sent


def test_the_form_refuses_too_many_workers(server, browser):
    form = browser.trigger_form("test")
    form.get_by_role("spinbutton", name="Workers").press_sequentially("99")
    form.get_by_role("button", name="Trigger").click()

    expect(browser.page.get_by_text("99 is greater than the maximum of 24").first).to_be_visible(timeout=PATIENCE)
    browser.photograph("form")
    browser.rest()


def test_no_parse_had_to_fetch_the_config_from_s3(server):
    assert not [log for log in server.home.rglob("*.log") if "while a DAG file is parsed" in log.read_text()]


def test_a_dry_run_of_the_paused_cleanup_deletes_nothing(project, server, browser):
    form = browser.trigger_form("test_cleanup")
    form.locator("label:has(input[name=element_dry_run])").click()
    browser.photograph("cleanup")
    form.get_by_role("button", name="Trigger").click()
    [run], [woken] = (
        wait_until(lambda kind=kind: server.runs("test_cleanup", kind)) for kind in ("manual", "scheduled")
    )
    browser.rest()

    assert (run.finish(), woken.finish()) == ({"gc": "success"}, {"gc": "skipped"})
    assert run.xcom("gc")["dry_run"]
    assert "test_cleanup: a dry run has switched it on" in subjects(server)

    server.api(f"{woken.path}/clear", "POST", dry_run=False)
    assert (woken.finish(), woken.xcom("gc")["dry_run"]) == ({"gc": "success"}, False)
