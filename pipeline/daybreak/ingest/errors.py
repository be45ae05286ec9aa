"""The refusals of a conversion that callers tell apart."""

from daybreak.errors import PermanentError


class NoRowsError(PermanentError):
    """The day has no logs, or none that can be labelled yet."""


class ImmatureError(NoRowsError):
    """Events of the day's impressions may still be to come."""
