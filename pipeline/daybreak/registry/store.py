"""The registry: a folder or S3 prefix with immutable versions and one pointer."""

import hashlib
import os
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime

from daybreak import progress
from daybreak.config.section import suggestion
from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.versions import Outcome, Version
from daybreak.split.ordering import restated
from daybreak.storage.artifacts import Checksums, copy_files, damaged_files, require_whole, sha256
from daybreak.storage.folder import LocalLocation
from daybreak.storage.location import ConflictError, DamagedError, Entry, Location, NoSpaceError
from daybreak.storage.manifests import once, parse_manifest, read_if_whole, require_manifest
from daybreak.storage.probe import require_conditional_writes

WRITE_ATTEMPTS, FAILED_WRITES, LONGEST_PAUSE_SECONDS = 30, 3, 2.0
RESERVE_BYTES = 64 << 10
_OUTCOME_UNKNOWN = "See with `daybreak models` whether the change was made."


class DamagedVersionError(PermanentError):
    """A file that a stored version needs is missing, or is not what was stored."""


def require_kept(pointer: Pointer, version: str) -> None:
    if version in pointer.removed:
        raise PermanentError(f"`daybreak gc` has removed the files of {version}. `daybreak models` lists the others.")


class Registry:
    def __init__(self, root: Location) -> None:
        self.root = root
        self._pointer, self._marker = root / "champion.json", root / "champion.exists"
        self._is_probed, self._warned_of = False, set[str]()
        self._whole = set[tuple[Entry, str]]()
        """The files that have been checked, with their SHA-256. A day asks for the same large files several times."""
        self._last_read: tuple[Pointer, str] | None = None

    def pointer(self) -> Pointer:
        return self._tagged_pointer()[0]

    def folder(self, version: str) -> Location:
        return self.root / f"versions/{version}"

    def version(self, name: str) -> Version:
        return require_manifest(self.folder(name) / "version.json", Version)

    def with_lineage(self, version: Version, since: date) -> Version:
        """Extend a version's lineage back to this day. Each stores only its window's; its parents have the rest."""
        lineage, oldest = version.lineage, version
        while (start := oldest.lineage_start) and start > since and oldest.parent:
            if not (parent := read_if_whole(self.folder(oldest.parent) / "version.json", Version)):
                break  # the days before `lineage_start` then count as learnt
            oldest = parent
            older = [entry for entry in oldest.lineage if entry.day < start]
            lineage = [*restated(older, oldest.row_ordering, version.row_ordering, [], oldest.day), *lineage]
        return version.model_copy(update={"lineage": lineage, "lineage_start": oldest.lineage_start})

    def find(self, name: str | None) -> Version:
        """Find the version that a person names, or else the champion."""
        if name is None:
            if champion := self.champion(self.pointer()):
                return champion
            raise PermanentError(f"{self.root} has no champion yet. `daybreak run` makes one; --version names another.")
        if name not in (known := self.names()):
            raise PermanentError(
                f"{self.root} has no version {name!r}.{suggestion(name, known)} See `daybreak models`."
            )
        return self.version(name)

    def newest_of(self, day: date) -> Version:
        """Find the day's latest version. One from a dry run counts only where there is no other."""
        if not (outcomes := self.outcomes(str(day))):
            raise PermanentError(f"{day} has no version. Run that day first, or name one with --version.")
        real = [outcome for outcome in outcomes if not outcome.is_dry_run]
        newest = max(real or outcomes, key=lambda each: each.first_real_run or self.version(each.version).created)
        return self.version(newest.version)

    def champion(self, pointer: Pointer) -> Version | None:
        return self.version(pointer.champion) if pointer.champion else None

    def names(self, prefix: str = "") -> list[str]:
        return sorted(entry.location.name.removesuffix(".json") for entry in self.root.glob(f"outcomes/{prefix}*.json"))

    def outcome(self, version: str) -> Outcome:
        return require_manifest(self.root / f"outcomes/{version}.json", Outcome)

    def outcomes(self, prefix: str = "") -> list[Outcome]:
        return self.outcomes_of(self.names(prefix))

    def outcomes_of(self, versions: Sequence[str]) -> list[Outcome]:
        """Read these versions' outcomes. A damaged one is passed over, as it spoils only its own version."""

        def read(version: str) -> Outcome | None:
            try:
                return self.outcome(version)
            except DamagedError as error:
                if version not in self._warned_of:
                    self._warned_of.add(version)
                    progress.say(f"Warning: {version} is passed over. {error}")
                return None

        with ThreadPoolExecutor(8) as pool:
            return list(filter(None, pool.map(read, versions)))

    def record(self, outcome: Outcome) -> None:
        """Store a version's latest judgement. A dry run's never replaces a real one."""
        location = self.root / f"outcomes/{outcome.version}.json"
        before = read_if_whole(location, Outcome)
        if before and not outcome.is_dry_run:
            first = datetime.now(UTC) if before.is_dry_run else before.first_real_run
            outcome = outcome.model_copy(update={"first_real_run": first})
        if before != outcome and not (outcome.is_dry_run and before and not before.is_dry_run):
            location.write(outcome.to_bytes())

    def store(self, version: Version, source: Location) -> None:
        """Upload the files that are absent or damaged, read them back, and only then write the manifest."""
        folder = self.folder(version.version)
        wanted = damaged_files(folder, version.files)
        copy_files(source, folder, wanted)
        if damaged := damaged_files(folder, {name: version.files[name] for name in wanted}):
            require_whole(source, {name: version.files[name] for name in damaged})
            raise TransientError(
                f"{folder / damaged[0]} differs from what was trained, so it is not promoted. Run the day again; if "
                "that fails too, the store alters files."
            )
        self._require_files(version, version.links)
        once(folder / "version.json", Version, lambda: version)

    def store_report(self, version: str, page: bytes) -> str:
        """Store a report, and return its path within the registry."""
        digest = hashlib.sha256(page).hexdigest()
        location = self.root / f"reports/{version}/{digest}.html"
        if sha256(location) != digest:
            location.write(page)
        return location.relative_to(self.root)

    def report(self, outcome: Outcome, pointer: Pointer) -> Location:
        return self.root / (pointer.report_of(outcome.version) or outcome.report)

    def verified(self, version: Version, *parts: str) -> Location:
        """Check the files of the given parts, or all, with the links that they rest on; return the version's folder."""
        parts += ("tables",) if {"saved_model", "checkpoint"} & set(parts) else ()
        files = version.all_files
        self._require_files(version, {path: files[path] for path in files if not parts or path.split("/")[1] in parts})
        return self.folder(version.version)

    def _require_files(self, version: Version, files: Checksums) -> None:
        """Check files that a version needs, by VERSION/PATH. One that has not changed since is not read again."""
        versions, owners = self.root / "versions", {path.partition("/")[0] for path in files}
        entries = {each.location.relative_to(versions): each for name in owners for each in self.folder(name).walk()}
        unread = {path: digest for path, digest in files.items() if (entries.get(path), digest) not in self._whole}
        if damaged := damaged_files(versions, unread):
            require_kept(pointer := self.pointer(), version.version)
            link = f", which {version.version} rests on," if damaged[0] in version.links else ""
            raise DamagedVersionError(
                f"{versions / damaged[0]}{link} is missing or damaged: its SHA-256 is not the recorded one. Restore it "
                f"from a copy, or {self._way_around(damaged, pointer)}."
            )
        self._whole |= {(entries[path], digest) for path, digest in unread.items() if path in entries}

    def _way_around(self, damaged: Sequence[str], pointer: Pointer) -> str:
        """Say how to go on without these files, which several versions may need."""
        for name in [*pointer.succession[-1:], *reversed(pointer.earlier_champions)]:
            version = read_if_whole(self.folder(name) / "version.json", Version)
            if version and version.all_files.keys().isdisjoint(damaged):
                if name == pointer.champion:
                    return "go on without this version: the champion does not need it"
                return f"go back to a version that does not need it with `daybreak rollback --to {name}`"
        return (
            "start afresh, as no earlier champion does without it: run the newest day with "
            "`--set train.warm_start=false`, and take its model with `daybreak promote --force`"
        )

    def change(self, decide: Callable[[Pointer], Event | None]) -> Pointer:
        """Add the event that `decide` gives for the current pointer. If another writer is faster, it is asked again.

        A folder keeps some space in reserve, so that `gc` and `rollback` can record themselves on a full disk.
        """
        if not isinstance(self.root, LocalLocation):
            return self._change(decide)
        reserve = self.root / ".reserve"
        try:
            pointer = self._change(decide)
        except NoSpaceError:
            reserve.delete()
            pointer = self._change(decide)
        with suppress(DaybreakError, OSError):
            needed = self.root.path.joinpath(self._pointer.name).stat().st_size + RESERVE_BYTES
            if not reserve.exists() or reserve.path.stat().st_size < needed:
                reserve.write(
                    os.urandom(needed + RESERVE_BYTES)
                )  # zeros would take no space where files are compressed
        return pointer

    def _change(self, decide: Callable[[Pointer], Event | None]) -> Pointer:
        attempted, failures = set[str](), 0
        for attempt in range(WRITE_ATTEMPTS):
            try:
                pointer, tag = self._tagged_pointer()
            except TransientError as error:
                if attempted:
                    raise TransientError(f"{error} {_OUTCOME_UNKNOWN}") from error
                raise
            # A write whose reply was lost may have landed. Made twice, a rollback would go back two versions.
            if any(event.id in attempted for event in pointer.history) or (event := decide(pointer)) is None:
                return self.marked(pointer)
            if not self._is_probed:
                require_conditional_writes(self.root)
                self._is_probed = True
            attempted.add(event.id)
            try:
                self._pointer.write_if(pointer.after(event).to_bytes(), tag)
            except NoSpaceError:
                raise
            except TransientError as error:
                failures += not isinstance(error, ConflictError)
                if failures == FAILED_WRITES:
                    raise TransientError(f"{error} {_OUTCOME_UNKNOWN}") from error
                time.sleep(random.uniform(0, min(LONGEST_PAUSE_SECONDS, 0.02 * 2**attempt)))
            else:
                return self.marked(pointer.after(event))
        raise TransientError(f"{self._pointer} changed {WRITE_ATTEMPTS} times while it was being written. Try again.")

    def marked(self, pointer: Pointer) -> Pointer:
        """Leave a sign that the pointer exists, so that its loss is not taken for an empty registry."""
        if pointer.history and not self._marker.exists():
            self._marker.write(b"champion.json has been written. If it is absent, it was lost.\n")
        return pointer

    def _tagged_pointer(self) -> tuple[Pointer, str | None]:
        was_written = self._marker.exists()
        try:
            data, tag = self._pointer.read_tagged()
        except FileNotFoundError:
            if not was_written:
                return Pointer(), None
            raise PermanentError(
                f"{self._pointer} has been lost. Restore it; or, to start with no champion, delete {self._marker}."
            ) from None
        if not self._last_read or self._last_read[1] != tag:
            self._last_read = parse_manifest(data, Pointer, self._pointer), tag
        return self._last_read
