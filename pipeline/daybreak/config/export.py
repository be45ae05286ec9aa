"""The form in which a model is stored."""

from typing import Literal

from pydantic import Field

from daybreak.config.section import Section

TablesPlace = Literal["inside", "beside"]


class ExportConfig(Section):
    tables: TablesPlace = Field(
        default="inside",
        description="inside the SavedModel; or beside it, memory-mapped, where a version stores only changed rows.",
    )
