"""Daybreak's additions to AWS's variables. The prefix makes them go wherever the others go."""

import os

ROLE = "AWS_DAYBREAK_ROLE"
"""The arguments of STS's AssumeRole, as JSON."""
SHARED = "AWS_DAYBREAK_SHARED"
"""The names, separated by commas, of the variables that Spark's tasks get from their driver."""


def shared_variables() -> dict[str, str]:
    """Pick the AWS variables for Spark's executors.

    One that is unset here is empty there, so that an executor's own session token cannot spoil our keys.
    """
    return {name: os.environ.get(name, "") for name in os.environ.get(SHARED, "").split(",") if name}
