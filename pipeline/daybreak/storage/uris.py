"""From the text of a path or URI to a location."""

import os
from pathlib import Path

from daybreak.errors import PermanentError
from daybreak.storage.folder import LocalLocation
from daybreak.storage.location import Location


def locate(uri: str | Path, base: Location | None = None) -> Location:
    """Turn a path or an address into a location.

    A relative path starts at `base`, or without one at the working directory.
    """
    text = str(uri)
    scheme, found, rest = text.partition("://")
    if found and scheme in ("s3", "s3a"):
        from daybreak.storage.s3 import S3Location  # boto3 is slow to import

        return S3Location(f"s3://{rest.rstrip('/')}")
    if found and scheme != "file":
        raise PermanentError(f"Cannot use {text}: give a path or an s3:// address.")
    path = Path(rest if found else text).expanduser()
    if base is None or path.is_absolute():
        return LocalLocation(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow links
    for part in path.parts:
        base = base.parent if part == ".." else base / part
    return base
