"""Whether a store honours conditional writes. Some S3-compatible ones accept the headers and ignore them."""

from contextlib import suppress

from daybreak.errors import PermanentError
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import ConflictError, Location


def require_conditional_writes(folder: Location) -> None:
    probe = folder / f"probes/{unique_name()}"
    probe.write(b"first")
    try:
        stale_tag = probe.read_tagged()[1]
        probe.write(b"second")
        for tag in (None, stale_tag):
            with suppress(ConflictError):
                probe.write_if(b"third", tag)
        if probe.read() != b"second":
            raise PermanentError(
                f"The store of {folder} ignores conditional writes or alters what it stores, so two runs could "
                "overwrite each other's champion. Use AWS S3, a current MinIO, or a folder."
            )
    finally:
        with suppress(PermanentError):  # credentials that may not delete are otherwise enough
            probe.delete()
