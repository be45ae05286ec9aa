"""Whether a store honours conditional writes. Some S3-compatible ones accept the headers and ignore them."""

from contextlib import suppress

from daybreak.errors import PermanentError
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import ConflictError, Location


def require_conditional_writes(folder: Location) -> None:
    """Try conditional writes on a small file, of which those with its tag must succeed and the others fail."""
    probe = folder / f"probes/{unique_name()}"
    probe.write(b"first")
    try:
        first = probe.read_tagged()[1]
        # The write that must succeed is made twice, as S3 may answer any one with "try again".
        for content, tag in ((b"second", first), (b"second", first), (b"third", None), (b"third", first)):
            with suppress(ConflictError):
                probe.write_if(content, tag)
        if probe.read() != b"second":
            raise PermanentError(
                f"The store of {folder} ignores conditional writes, refuses sound ones or alters what it stores, so "
                "it cannot keep a champion safe. Use AWS S3, a current MinIO, or a folder."
            )
    finally:
        with suppress(PermanentError):  # credentials that may not delete are otherwise enough
            probe.delete()
