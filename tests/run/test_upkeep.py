"""Clean-up and reports, where no model is needed."""

import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.convert import LatestConversion
from daybreak.run import garbage_collection, leases
from daybreak.run.pages import history_page
from tests.runs import Project, day


def test_gc_spares_a_conversion_that_starts_just_after_it_has_looked_for_runs(tmp_path, monkeypatch):
    config = Project(tmp_path).config()
    scope = config.work_location / f"clean/{day(1)}"
    (scope / "latest.json").write(LatestConversion(conversion="current").to_bytes())
    for name in ("replaced", "current"):
        (scope / f"{name}/rows/part.parquet").write(b"rows")

    def look_and_be_overtaken(work):
        found = leases.read_leases(work)
        (scope / "starting/rows/part.parquet").write(b"rows")
        return found

    monkeypatch.setattr(garbage_collection, "read_leases", look_and_be_overtaken)
    garbage_collection.collect_garbage(config, dry_run=False)

    assert {path.name for path in scope.path.iterdir()} == {"current", "latest.json", "starting"}


def test_the_history_passes_over_a_page_that_a_person_saved_among_the_reports(tmp_path):
    config = Project(tmp_path).config()
    (config.work_location / "reports/history.html").write(b"")

    with pytest.raises(PermanentError, match="no versions yet"):
        history_page(Project(tmp_path).registry, config.work_location)
