"""The base of every config section, manifest and stage result."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

STORED = "stored"
"""The context in which a record that was read from a store is validated."""


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def fingerprint(*values: object) -> str:
    """Make a short, stable name for these values.

    Fields at their default are left out, so a release that adds a setting does not invalidate finished work.
    """
    text = json.dumps(to_jsonable_python(_without_defaults(values)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _without_defaults(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, list | tuple):
        return [_without_defaults(item) for item in value]
    return value
