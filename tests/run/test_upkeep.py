"""Clean-up and reports, where no model is needed."""

import os
import subprocess
import sys
import time

import pytest

from daybreak.errors import PermanentError, TransientError
from daybreak.ingest.convert import LatestConversion
from daybreak.run import garbage_collection, leases
from daybreak.run.pages import history_page
from daybreak.storage import scratch
from tests.runs import Project, day

pytestmark = pytest.mark.usefixtures("own_tmpdir")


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


def test_gc_removes_a_killed_runs_temporary_files_and_spares_a_live_ones(tmp_path, own_tmpdir):
    config, temporary = Project(tmp_path).config(), own_tmpdir
    killed = (
        "import os, tempfile; from daybreak.storage.scratch import own_scratch\n"
        "with own_scratch(): os.write(tempfile.mkstemp()[0], b'rows'); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", killed], check=False)
    (live := temporary / f"{scratch.PREFIX}live").mkdir()
    for name, age in ((".old.partial", 7200), (".new.partial", 0)):
        (config.work_location / name).write(b"half")
        os.utime((config.work_location / name).path, (time.time() - age,) * 2)

    with scratch.held(live):
        assert garbage_collection.collect_garbage(config, dry_run=False).bytes == len(b"rows" + b"half")
    assert list(temporary.iterdir()) == [live]
    assert [file.name for file in config.work_location.unfinished()] == [".new.partial"]


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_second_gc_waits_for_the_first_and_gives_up_in_the_end(tmp_path, bucket, monkeypatch, store):
    config = Project(tmp_path, **({"workdir": str(bucket)} if store == "s3" else {})).config()
    (config.work_location / "gc.lock").write(b"")
    monkeypatch.setattr(leases, "LOCK_WAIT_SECONDS", 0)

    with leases.collecting(config.work_location), pytest.raises(TransientError, match="Another `daybreak gc`"):
        garbage_collection.collect_garbage(config, dry_run=False)
    assert garbage_collection.collect_garbage(config, dry_run=False).removed == []
