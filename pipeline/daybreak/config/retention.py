"""What `daybreak gc` keeps."""

from pydantic import Field

from daybreak.config.section import Section


class GcConfig(Section):
    keep_champions: int = Field(default=7, ge=1, description="How many earlier champions a rollback can reach.")
    keep_days: int = Field(default=7, ge=1, description="The newest days, whose models and work are all kept.")
