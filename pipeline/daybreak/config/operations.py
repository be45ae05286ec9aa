"""Settings that change no model: where Spark runs, and what `daybreak gc` keeps."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from daybreak.config.section import Section, Text

SparkValue = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]


class SparkConfig(Section):
    master: Text = Field(default="local[*]", description="Spark's master URL.")
    conf: dict[str, SparkValue] = Field(default={}, description="Spark properties.", repr=False)


class GcConfig(Section):
    keep_champions: int = Field(default=7, ge=1, description="How many earlier champions a rollback can reach.")
    keep_days: int = Field(default=7, ge=1, description="The newest days, whose models and work are all kept.")
