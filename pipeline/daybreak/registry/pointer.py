"""`champion.json`: the champion, and every decision that led to it. One conditional write changes both."""

import getpass
import os
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import Literal

from pydantic import ConfigDict, Field

from daybreak.record import Record
from daybreak.storage.artifacts import unique_name
from daybreak.storage.manifests import Manifest

GATE = "gate"


def current_user() -> str:
    try:
        return os.environ.get("DAYBREAK_USER") or os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


class Event(Record):
    """One decision, with who made it, when and why."""

    model_config = ConfigDict(extra="allow")

    action: Literal[
        "promote", "force", "rollback", "pin", "unpin", "exclude", "include", "gc", "decline", "expire", "void"
    ]
    reason: str = ""
    version: str | None = None
    """The champion that it makes."""
    candidate: str | None = None
    """The held version that it leaves unpromoted: it was declined, its request expired, or its approval was void."""
    days: tuple[date, ...] = ()
    """Those that it excludes; or, for `include`, `promote` and `force`, takes back."""
    data_id: str | None = None
    """The gate excludes a day only while its rows stay as they were."""
    overrides_check: bool = False
    report: str | None = None
    """Of a promotion: its page, within the registry."""
    undoes: tuple[str, ...] = ()
    """The bad champions that its version leaves behind, having continued from an earlier one."""
    removed: tuple[str, ...] = ()
    """The versions whose files `gc` deletes."""
    by: str = Field(default_factory=current_user)
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    id: str = Field(default_factory=unique_name)

    @property
    def is_by_gate(self) -> bool:
        return self.data_id is not None


class Pointer(Manifest):
    """The one manifest that is written again, so it keeps the keys that a later release has added."""

    model_config = ConfigDict(extra="allow")

    champion: str | None = None
    saved_model: str | None = None
    """The champion's, relative to this file."""
    history: tuple[Event, ...] = ()

    def after(self, event: Event) -> "Pointer":
        champion = event.version or self.champion
        saved_model = champion and f"versions/{champion}/saved_model"
        return self.model_copy(
            update={"champion": champion, "saved_model": saved_model, "history": (*self.history, event)}
        )

    def serving_numbers(self) -> dict[int, str]:
        """Number each change of champion by its time in seconds. A rollback too gets a number above all before."""
        numbers, last = {}, 0
        for event in self.history:
            if event.version:
                numbers[last := max(last + 1, int(event.at.timestamp()))] = event.version
        return numbers

    def was_promoted(self, version: str) -> bool:
        return any(event.version == version for event in self.history)

    def shown_statuses(self) -> dict[str, str]:
        """Say for people what became of each version that was promoted."""
        sound = set(self.succession) - self.undone()
        return {
            name: "rolled_back" if name not in sound else "forced" if event.action == "force" else "promoted"
            for event in self.history
            if (name := event.version) and event.action != "rollback"
        }

    def report_of(self, version: str) -> str | None:
        return next((event.report for event in self.history if event.version == version and event.report), None)

    @property
    def succession(self) -> list[str]:
        """The champions that have not been rolled back, oldest first."""
        line: dict[str, None] = {}
        for event in self.history:
            while event.version in line and next(reversed(line)) != event.version:
                line.popitem()
            line.update({event.version: None} if event.version else {})
        return list(line)

    def champions_before(self, day: date) -> list[str]:
        """List the part of the succession that a run of this day builds on, however often it is repeated."""
        return [name for name in self.succession if name[:10] < day.isoformat()]

    def undone(self, until: str | None = None) -> set[str]:
        """Find the champions that a successor, up to this one, has left behind as bad."""
        line = self.succession
        successors = set(line[: line.index(until) + 1] if until else line)
        return {name for event in self.history if event.version in successors for name in event.undoes}

    def line_to(self, champion: str, reach: int) -> list[str]:
        """List a champion and the `reach` before it, oldest first, without those that were bad or have been removed.

        One that a repeat of its own day has replaced is nobody's parent, and does not count. Where the oldest was bad,
        the sound one before it stands in, so that the next has its parent to be compared with.
        """
        line, undone = self.succession, self.undone(champion)
        before = [name for name, after in pairwise(line[: line.index(champion) + 1]) if name[:10] != after[:10]]
        recent = [*before, champion][-reach - 1 :]
        count = 1 + sum(name not in undone for name in recent[1:])
        sound = [name for name in [*before, champion] if name not in undone]
        return [name for name in sound[-count:] if name not in self.removed]

    @property
    def earlier_champions(self) -> list[str]:
        """The champions that a rollback can reach, oldest first."""
        gone = self.removed | self.undone()
        return [name for name in self.succession[:-1] if name not in gone]

    @property
    def removed(self) -> set[str]:
        return {version for event in self.history for version in event.removed}

    @property
    def pin(self) -> Event | None:
        latest = next((event for event in reversed(self.history) if event.action in ("pin", "unpin")), None)
        return latest if latest and latest.action == "pin" else None

    @property
    def exclusions(self) -> dict[date, Event]:
        return {day: event for day, event in self._latest_by_day().items() if event.action in ("exclude", "rollback")}

    @property
    def inclusions(self) -> dict[date, Event]:
        """Give the days that a person has taken back or accepted."""
        latest = {day: event for event in self.history if event.action == "include" for day in event.days}
        exclusions = self.exclusions
        return {day: event for day, event in latest.items() if day not in exclusions}

    @property
    def accepted_days(self) -> set[date]:
        """The days on which a person has overridden the data check."""
        overrides = {day for event in self.history if event.overrides_check for day in event.days}
        return overrides - self.exclusions.keys()

    def exclusion_of(self, day: date, data_id: str) -> Event | None:
        """Find the exclusion that applies to these rows of the day."""
        event = self.exclusions.get(day)
        return event if event and event.data_id in (None, data_id) else None

    def _latest_by_day(self) -> dict[date, Event]:
        """Find each day's last decision. A rollback voids what the gate excluded on the word of the undone models."""
        latest, judge, champion = dict[date, Event](), dict[date, str](), ""
        for event in self.history:
            if event.action == "rollback" and event.version:
                upheld = {day for day, each in latest.items() if not each.is_by_gate or judge[day] <= event.version}
                latest = {day: latest[day] for day in upheld}
            champion = event.version or champion
            judge.update(dict.fromkeys(event.days, champion))
            latest.update(dict.fromkeys(event.days, event))
        return latest
