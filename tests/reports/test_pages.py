import re
from html.parser import HTMLParser

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.registry import decisions
from daybreak.run.pages import history_page, stored_page
from daybreak.run.status import Tab
from daybreak.storage.uris import locate
from tests.runs import day, logged
from tests.support import daybreak_json

MARKUP = "<script>alert(1)</script>"


class Page(HTMLParser):
    """Reading one also checks that it runs nothing and fetches nothing."""

    def __init__(self, data):
        super().__init__()
        self.text, self.tags = "", []
        self.feed(data.decode())

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link", "img", "iframe")
        assert "src" not in dict(attributes)
        assert dict(attributes).get("href", "#").startswith("#")
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_a_rejected_models_page_explains_it_and_keeps_log_values_as_text(project):
    rows = logged(3).rows
    project.write(3, rows.append_column("site", pa.array([MARKUP, "news"] * (len(rows) // 2))))
    result = project.run(3, "gate={min_auc: 0.99, slices: [Site], group_by: user}")
    page = Page(locate(result.report).read())
    order = [
        "Rejected",
        result.reasons[0],
        "against champion",
        "ROC",
        "Training loss",
        "What the candidate relies on",
        "Slices",
        "drift",
        "Stage times",
    ]

    assert sorted(order, key=page.text.index) == order
    assert f"Site = '{MARKUP}'" in page.text
    assert f"AUC within each user\n      {result.metrics.group_auc:.4f}" in page.text.replace("\n\n", "\n")
    assert page.tags.count("polyline") == 5
    assert stored_page(project.registry, project.work, day(3), None) == locate(result.report).read()


def test_a_holdout_of_one_class_has_a_page(judged):
    result = judged.run(3, "holdout.fraction=0.0001")

    assert result.status == "held"
    assert "too few to judge by" in Page(locate(result.report).read()).text
    assert result.version in Page(history_page(judged.registry, judged.work)).text


def test_a_failed_check_has_a_page_and_the_history_has_every_day_and_decision(project, tmp_path):
    rows = logged(3).rows
    project.write(3, rows.set_column(rows.column_names.index("price"), "price", pa.array([MARKUP] * 10 + ["1"] * 5990)))
    result = project.run(3)
    decisions.rollback(project.registry, None, keep_days=False, reason=MARKUP)
    daybreak_json("report", project.path, "--day", day(3), "--output", tmp_path / "run.html", quick=True)
    written = daybreak_json("report", project.path, "--output", tmp_path / "history.html", quick=True)["report"]
    run, history = Page((tmp_path / "run.html").read_bytes()), Page(locate(written).read())

    assert run.text == Page(locate(result.report).read()).text
    assert all(words in run.text for words in ("Bad data", result.reasons[0], MARKUP, f"exclude {project.path} --day"))
    assert "CONFIG" not in run.text + history.text
    assert all(words in history.text for words in (f"Champion{project.first}", "rolled back", "bad data", MARKUP))


def headlines(project, version):
    return re.findall("<h1>(.*)</h1>", stored_page(project.registry, project.work, None, version).decode())


def test_a_report_leads_with_what_has_become_of_its_model(project, monkeypatch):
    monkeypatch.setenv("DAYBREAK_USER", "ana")
    registry, held = project.registry, project.run(3, mode="propose").version
    assert headlines(project, held) == ["Held for a person"]

    decisions.expire(registry, held, "airflow")
    assert headlines(project, held) == ["Not promoted: the request expired", "Held for a person"]
    decisions.decline(registry, held, MARKUP)
    assert headlines(project, held) == ["Declined by ana", "Held for a person"]
    assert MARKUP in Page(stored_page(registry, project.work, day(3), None)).text
    decisions.exclude(registry, day(3), "")
    decisions.approve(registry, registry.version(held), project.second, "")
    assert headlines(project, held)[0] == "Not promoted: the approval came too late"
    decisions.include(registry, day(3), False, "")
    decisions.approve(registry, registry.version(held), project.second, "")
    assert headlines(project, held) == ["Approved by ana", "Held for a person"]
    decisions.rollback(registry, project.first, False, "Clicks fell.")
    assert headlines(project, held) == ["Rolled back by ana", "Held for a person"]
    assert headlines(project, project.second) == ["Rolled back by ana", "Promoted"]
    assert "Clicks fell." in Page(stored_page(registry, project.work, None, project.second)).text


def test_a_failed_day_has_a_page_and_a_place_in_the_history(project):
    with pytest.raises(PermanentError) as raised:
        project.run(5)

    for page in (
        stored_page(project.registry, project.work, day(5), None),
        history_page(project.registry, project.work),
    ):
        assert str(raised.value)[:100] in Page(page).text
        assert f"--day {day(5)}" in Page(page).text


@pytest.mark.parametrize(("tab", "forms"), [(Tab(), 0), (Tab(can_roll_back=True), 1), (Tab(can_decide=True), 2)])
def test_a_tab_has_forms_for_what_the_user_may_do(two_days, tab, forms):
    assert history_page(two_days.registry, two_days.work, tab=tab).count(b"<form") == forms


def test_a_damaged_page_or_a_day_without_one_is_an_error(project):
    registry = project.registry
    registry.report(registry.outcome(project.second), registry.pointer()).write(b"rot")

    with pytest.raises(PermanentError, match="damaged"):
        stored_page(project.registry, project.work, None, project.second)
    with pytest.raises(PermanentError, match="has no version"):
        stored_page(project.registry, project.work, day(9), None)


def test_an_unknown_slice_is_refused_before_training(project):
    with pytest.raises(PermanentError, match=r"Did you mean 'device'.*gate\.slices"):
        project.run(3, "gate.slices=devise", until="encode")
