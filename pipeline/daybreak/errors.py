"""The errors that Daybreak raises on purpose. An error's class says whether a retry can help."""


class DaybreakError(Exception):
    """A fault whose message is written for the user: what happened, and what to do."""

    exit_status = 1


class PermanentError(DaybreakError):
    """The config, the data or the installation is at fault: a retry fails the same way."""

    exit_status = 2


class TransientError(DaybreakError):
    """A process, the network or a store failed: a retry may succeed."""
