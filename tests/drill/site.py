"""A project with the default checks and gate on the logs of a `World`, and the accidents that can befall its files."""

import errno
import shutil
from contextlib import contextmanager
from unittest import mock

from daybreak.registry import decisions
from daybreak.run.planning import ancestry
from daybreak.storage.folder import LocalLocation
from tests.drill.world import FEATURES, ORDINARY, World
from tests.runs import FIRST, Project, day

FORGETFUL = {"kind": "quick", "memory": 0.6}
UNCHECKED = ("check.max_leak=off", "check.max_drift=off")
"""Lets a leak through to the gate."""


class Site(Project):
    def __init__(self, folder, world=None, **keys):
        super().__init__(folder, **{"features": FEATURES, "model": FORGETFUL, "train": {}, "gate": {}} | keys)
        self.world = world or World()

    def deliver(self, number, conditions=ORDINARY, fault=None):
        self.write(number, self.world.table(number, conditions, fault))

    def live(self, number, *overrides, conditions=ORDINARY, fault=None, **options):
        """Deliver a day's logs, and run it."""
        self.deliver(number, conditions, fault)
        return self.run(number, *overrides, **options)

    def learnt(self):
        """The numbers of the days of which the champion or an ancestor has learnt any rows."""
        registry = self.registry
        versions = ancestry(registry, registry.champion(registry.pointer()))
        return {(log.day - FIRST).days + 1 for version in versions for log in version.logs}

    def accept(self, number):
        decisions.include(self.registry, day(number), fails_check=True, reason="It was real.")

    def approve(self, held):
        _, void = decisions.approve(self.registry, self.registry.version(held.version), held.champion, "It is real.")
        assert void is None

    def delete_workdir(self):
        shutil.rmtree(self.work.path, ignore_errors=True)

    def stored_bytes(self):
        roots = (self.folder / "work", self.folder / "models")
        return sum(file.stat().st_size for root in roots for file in root.rglob("*") if file.is_file())

    @contextmanager
    def full_disk(self):
        """No write succeeds until something has been deleted to make room for it."""
        capacity, create = self.stored_bytes(), LocalLocation.create

        @contextmanager
        def creating(location):
            with create(location) as file:
                yield file
                file.flush()
                if self.stored_bytes() > capacity:
                    raise OSError(errno.ENOSPC, "No space left on device")

        with mock.patch.object(LocalLocation, "create", creating):
            yield
