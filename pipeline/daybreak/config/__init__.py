"""The one YAML file, as frozen pydantic models."""
