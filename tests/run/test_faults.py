"""A fault at each storage call of a promotion in turn; and each fault that the generator can plant."""

from contextlib import nullcontext, suppress

import pytest

from daybreak.cli.demo.logs import FAULTS
from daybreak.errors import TransientError
from daybreak.registry.store import Registry
from daybreak.storage.artifacts import copy_files, sha256
from daybreak.storage.uris import locate
from tests.registry.stores import WRITES, Faulty, Killed, meets, minio_bucket
from tests.runs import ROWS, logged

STORAGE_FAULTS = ("error", "lost reply", "409", "kill", "lost reply, then 412")


class Promotion:
    """The third day's, again and again, into a copy of the registry at `root`."""

    def __init__(self, project, root):
        self._project, self._root, self._registry = project, root, Registry(root)
        start = project.registry.root
        copy_files(start, root, [entry.location.relative_to(start) for entry in start.walk()])
        self._files, self._before = {entry.location for entry in root.walk()}, self._registry.pointer()
        self.calls = self.with_fault(None, None)

    def with_fault(self, fault, at):
        """Promote, and retry. Returns the calls of the first try."""
        with Faulty(self._root, fault, at, self._poll).installed() as store, suppress(TransientError, Killed):
            self._project.run(3, f"registry={self._root}")
        with Faulty(self._root, after_write=self._poll).installed():
            result = self._project.run(3, f"registry={self._root}")

        assert (result.status, result.champion) == ("promoted", result.version), (fault, at)
        assert self._registry.pointer().history[:-1] == self._before.history
        assert b"<h1>Promoted</h1>" in locate(result.report).read()
        for file in {entry.location for entry in self._root.walk()} - self._files:
            file.delete()
        (self._root / "champion.json").write(self._before.to_bytes())
        return store.calls

    def _poll(self, written):
        """Whenever a write could have changed what a consumer gets, it gets a whole champion."""
        champion = self._registry.champion(self._registry.pointer())
        folder = self._registry.folder(champion.version)
        if written.name == "champion.json" or written.uri.startswith(folder.uri):
            assert {name: sha256(folder / name) for name in champion.files} == champion.files


def test_a_promotion_killed_around_its_commit_points_is_finished_by_a_retry(judged, tmp_path):
    promotion = Promotion(judged, locate(tmp_path / "registry"))
    points = [at for at, (call, name) in enumerate(promotion.calls) if call in WRITES and name.endswith(".json")]

    assert ("write_if", "champion.json") in promotion.calls
    for at in [*points, points[-1] + 1]:
        promotion.with_fault("kill", at)


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("store", ["folder", "minio"])
def test_no_fault_at_any_call_shows_a_partial_champion_or_defeats_a_retry(judged, tmp_path, store):
    with minio_bucket(tmp_path) if store == "minio" else nullcontext(locate(tmp_path)) as root:
        promotion = Promotion(judged, root / "registry")
        cases = [
            (fault, at)
            for fault in STORAGE_FAULTS
            for at in range(sum(meets(fault, call) for call, _ in promotion.calls))
        ]
        print(f"{len(promotion.calls)} calls, {len(cases)} cases")
        for fault, at in cases:
            promotion.with_fault(fault, at)

    assert ("write_if", "champion.json") in promotion.calls


def test_a_first_promotion_killed_after_the_pointer_still_guards_against_its_loss(project):
    marker = project.registry.root / "champion.exists"
    marker.delete()
    project.run(2)

    assert marker.exists()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_the_next_good_day_is_promoted(project, fault):
    project.write(3, FAULTS[fault](logged(3)).rows)
    bad, following = project.run(3), project.run(4)

    assert (bad.status, bad.champion) == ("held" if fault == "labels shuffled" else "bad_data", project.second)
    assert (following.status, following.parent, following.rows.trained) == ("promoted", project.second, ROWS)
