"""Folders of files with a SHA-256 each: copied in parallel, and verified by reading them back."""

import hashlib
import shutil
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from daybreak.storage.location import DamagedError, Location

THREADS = 8
CHUNK_BYTES = 1 << 24

Checksums = dict[str, str]
"""SHA-256 by relative path."""


def unique_name(suffix: str = "") -> str:
    """Make a name that no other task or attempt uses, so that a retry never overwrites what a manifest lists."""
    return uuid.uuid4().hex[:16] + suffix


def sha256(file: Location) -> str | None:
    """Hash a file, or return None where it is absent."""
    digest = hashlib.sha256()
    try:
        with file.open() as stream:
            for chunk in iter(partial(stream.read, CHUNK_BYTES), b""):
                digest.update(chunk)
    except FileNotFoundError:
        return None
    return digest.hexdigest()


def checksums(folder: Location) -> Checksums:
    names = sorted(entry.location.relative_to(folder) for entry in folder.walk())
    return {name: found for name, found in _digests(folder, names).items() if found}


def damaged_files(folder: Location, expected: Checksums) -> list[str]:
    """List the files that are missing or differ."""
    return [name for name, found in _digests(folder, list(expected)).items() if found != expected[name]]


def require_whole(folder: Location, expected: Checksums) -> None:
    for name in damaged_files(folder, expected):
        raise DamagedError(f"{folder / name} is missing, or differs from what was written.", (folder / name).uri)


def copy_file(source: Location, target: Location) -> None:
    with source.open() as reader, target.create() as writer:
        shutil.copyfileobj(reader, writer, CHUNK_BYTES)


def copy_files(source: Location, target: Location, names: list[str]) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda name: copy_file(source / name, target / name), names))


def copy_folder(source: Location, target: Location) -> None:
    copy_files(source, target, [entry.location.relative_to(source) for entry in source.walk()])


def delete_files(files: Iterable[Location]) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda file: file.delete(), files))


def _digests(folder: Location, names: list[str]) -> dict[str, str | None]:
    with ThreadPoolExecutor(THREADS) as pool:
        return dict(zip(names, pool.map(lambda name: sha256(folder / name), names), strict=True))
