"""The registry: a folder or S3 prefix with immutable versions and one pointer."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from daybreak.config.section import suggestion
from daybreak.errors import PermanentError, TransientError
from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.versions import Outcome, Version
from daybreak.storage.artifacts import copy_files, damaged_files
from daybreak.storage.location import ConflictError, Location
from daybreak.storage.manifests import once, parse_manifest, read_manifest, require_manifest
from daybreak.storage.probe import require_conditional_writes

WRITE_ATTEMPTS = 12


class Registry:
    def __init__(self, root: Location) -> None:
        self.root = root
        self._pointer, self._marker = root / "champion.json", root / "champion.exists"

    def pointer(self) -> Pointer:
        return self._tagged_pointer()[0]

    def folder(self, version: str) -> Location:
        return self.root / f"versions/{version}"

    def version(self, name: str) -> Version:
        return require_manifest(self.folder(name) / "version.json", Version)

    def find(self, name: str | None) -> Version:
        """The version that a person names, or else the champion."""
        if name is None:
            if champion := self.champion(self.pointer()):
                return champion
            raise PermanentError(f"{self.root} has no champion yet. `daybreak run` makes one; --version names another.")
        if name not in (known := self.names()):
            raise PermanentError(
                f"{self.root} has no version {name!r}.{suggestion(name, known)} See `daybreak models`."
            )
        return self.version(name)

    def champion(self, pointer: Pointer) -> Version | None:
        return self.version(pointer.champion) if pointer.champion else None

    def names(self, prefix: str = "") -> list[str]:
        return sorted(entry.location.name.removesuffix(".json") for entry in self.root.glob(f"outcomes/{prefix}*.json"))

    def outcome(self, version: str) -> Outcome:
        return require_manifest(self.root / f"outcomes/{version}.json", Outcome)

    def outcomes(self, prefix: str = "") -> list[Outcome]:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.outcome, self.names(prefix)))

    def record(self, outcome: Outcome) -> None:
        location = self.root / f"outcomes/{outcome.version}.json"
        if read_manifest(location, Outcome) != outcome:
            location.write(outcome.to_bytes())

    def store(self, version: Version, source: Location) -> None:
        """Upload the version's files, read them back, and only then write its manifest."""
        folder = self.folder(version.version)

        def upload() -> Version:
            copy_files(source, folder, list(version.files))
            if damaged := damaged_files(folder, version.files):
                raise TransientError(f"{folder / damaged[0]} differs from what was trained. Run the day again.")
            return version

        once(folder / "version.json", Version, upload)

    def verified(self, version: Version, *parts: str) -> Location:
        """The version's folder, after checking the files of the given parts, or all."""
        folder = self.folder(version.version)
        wanted = {name: digest for name, digest in version.files.items() if not parts or name.split("/")[0] in parts}
        if damaged := damaged_files(folder, wanted):
            raise PermanentError(
                f"{folder / damaged[0]} is missing or damaged: its SHA-256 is not the recorded one. Restore it from "
                "a copy, or go back to another version with `daybreak rollback`."
            )
        return folder

    def change(self, decide: Callable[[Pointer], Event | None]) -> Pointer:
        """Add the event that `decide` gives for the current pointer. If another writer is faster, it is asked again."""
        attempted: set[str] = set()
        for attempt in range(WRITE_ATTEMPTS):
            pointer, tag = self._tagged_pointer()
            # A write whose reply was lost is refused on its retry, by itself.
            if any(event.id in attempted for event in pointer.history):
                return self._marked(pointer)
            if (event := decide(pointer)) is None:
                return pointer
            if not attempted:
                require_conditional_writes(self.root)
            attempted.add(event.id)
            try:
                self._pointer.write_if(pointer.after(event).to_bytes(), tag)
            except ConflictError:
                time.sleep(random.uniform(0, 0.05 * attempt))
            else:
                return self._marked(pointer.after(event))
        raise TransientError(f"{self._pointer} changed {WRITE_ATTEMPTS} times while it was being written. Try again.")

    def _marked(self, pointer: Pointer) -> Pointer:
        if not self._marker.exists():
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
        return parse_manifest(data, Pointer, self._pointer), tag
