"""How stages that are separate commands stay on one run, though the logs change between them.

Each command leaves a bookmark: the conversion, the window and the run that it got as far as. The next one follows it.
"""

from datetime import date

from daybreak.errors import PermanentError
from daybreak.ingest.manifest import DayReference
from daybreak.run.results import Stage
from daybreak.run.window import Window
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest

BOOKMARKS = "bookmarks"


class Bookmark(Manifest):
    today: DayReference
    settings_id: str = ""
    window: Window | None = None
    run: str | None = None

    def is_start_of(self, other: "Bookmark") -> bool:
        return all(value in (None, getattr(other, key)) for key, value in self)

    def binds_task(self, stage: Stage, settings_id: str) -> bool:
        """Tell whether a DAG run's task goes on with this run. A changed config begins anew, up to train."""
        if settings_id != self.settings_id and stage in ("validate", "promote"):
            raise PermanentError(
                f"The config has changed since this run began, so {stage} would have to train again. Clear convert "
                "and the tasks after it, or leave the day to the next run."
            )
        return stage != "convert" and settings_id == self.settings_id

    def binds_person(self, stage: Stage, has_ended: bool) -> bool:
        """Tell whether a person's command goes on with this run. A stage that reads logs, repeated, begins anew."""
        repeats = {"convert": True, "check": self.window is not None, "encode": self.run is not None}
        return not has_ended and not repeats.get(stage, False)


def bookmark_location(work: Location, day: date, key: str) -> Location:
    return work / f"{BOOKMARKS}/{day}/{key}.json"
