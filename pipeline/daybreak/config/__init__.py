"""The one YAML file, as frozen pydantic models."""

from daybreak.config import gdmix  # noqa: F401 - its kind is known once its settings are defined
