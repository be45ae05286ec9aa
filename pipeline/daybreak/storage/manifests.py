"""Versioned JSON records. A stage writes its manifest last, so a manifest means finished work."""

import json
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import ValidationError
from pydantic.config import ExtraValues

from daybreak.errors import PermanentError
from daybreak.record import STORED, Record
from daybreak.storage.location import ConflictError, DamagedError, Location


class Manifest(Record):
    format_version: int = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()


M = TypeVar("M", bound=Manifest)


def parse_manifest(data: bytes, kind: type[M], location: Location, defaults: Mapping[str, object] = {}) -> M:
    """Read a manifest of this format version or an earlier one, to which `defaults` gives the keys that it lacks.

    Unknown keys are passed over: a release that needs them understood raises the version.
    """
    known = kind.model_fields["format_version"].default
    unknown_keys: ExtraValues = "allow" if kind.model_config.get("extra") == "allow" else "ignore"
    try:
        document = json.loads(data)
        if document["format_version"] > known:
            raise PermanentError(
                f"{location} has format version {document['format_version']}, and this Daybreak reads up to {known}. "
                "Upgrade Daybreak."
            )
        return kind.model_validate({**defaults, **document}, extra=unknown_keys, context=STORED)
    except (ValueError, KeyError, TypeError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else repr(error)
        raise DamagedError(f"{location} is damaged ({cause}). Restore it from a copy.", location.uri) from error


def read_manifest(location: Location, kind: type[M], defaults: Mapping[str, object] = {}) -> M | None:
    """Read a manifest, or return None where it is absent. A damaged or newer one is an error."""
    try:
        return parse_manifest(location.read(), kind, location, defaults)
    except FileNotFoundError:
        return None


def read_if_whole(location: Location, kind: type[M]) -> M | None:
    """Read a manifest that the caller can do without. A damaged one is as good as none; a newer one is an error."""
    try:
        return read_manifest(location, kind)
    except DamagedError:
        return None


def require_manifest(location: Location, kind: type[M]) -> M:
    if (manifest := read_manifest(location, kind)) is None:
        raise DamagedError(f"{location} is missing. Restore it from a copy.", location.uri)
    return manifest


def once(location: Location, kind: type[M], work: Callable[[], M]) -> M:
    """Read the manifest at this location, after doing the work if there is none.

    Of two racing runs, the first stands.
    """
    if (finished := read_manifest(location, kind)) is not None:
        return finished
    manifest = work()
    try:
        location.write_if(manifest.to_bytes(), None)
    except ConflictError:
        if (winner := read_manifest(location, kind)) is None:
            raise
        return winner
    return manifest
