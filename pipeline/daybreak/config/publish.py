"""Where else each champion goes."""

import re

from pydantic import Field, field_validator

from daybreak.config.section import Section, Text


class MlflowConfig(Section):
    model: str = Field(pattern=r"^[\w. -]+$", description="Names the registered model and its experiment.")
    tracking_uri: Text | None = Field(default=None, description="The server. By default MLFLOW_TRACKING_URI.")
    alias: str = Field(default="champion", pattern=r"^[\w-]+$", description="Follows the champion.")

    @field_validator("tracking_uri")
    @classmethod
    def _without_a_password(cls, uri: str | None) -> str | None:
        if uri and re.search(r"://[^/]*:[^/]*@", uri):
            raise ValueError("the config is stored with each version. Put the password in MLFLOW_TRACKING_PASSWORD.")
        return uri


class PublishConfig(Section):
    tf_serving: Text | None = Field(default=None, description="A folder or s3:// for TensorFlow Serving to watch.")
    mlflow: MlflowConfig | None = Field(default=None, description="Logs each judged run, and registers each champion.")

    @property
    def targets(self) -> tuple[str, ...]:
        """The keys that are set."""
        return tuple(name for name, value in self if value)
