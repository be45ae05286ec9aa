"""A run's histories: the last champion's states, brought up to date with the run's days.

All is kept in the run's folder and follows from the registry and the window, so an empty workdir gives the same values.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Self

import pyarrow as pa

from daybreak import progress
from daybreak.config.history import HistoryFeature
from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.evaluation.scoring import StoredModel
from daybreak.features.history.columns import HistoryColumns, write_column
from daybreak.features.history.entries import FLAG, NUMBER, HistoryDefinition
from daybreak.features.history.state import (
    HISTORY,
    STATES_FILE,
    History,
    HistoryState,
    HistoryStates,
    advance,
    read_histories,
    unread_days,
)
from daybreak.ingest.manifest import CleanDay
from daybreak.record import fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.rows.clean import column_as, read_clean
from daybreak.rows.names import resolve
from daybreak.rows.values import expected
from daybreak.run.planning import RunRequest
from daybreak.run.resources import Resources
from daybreak.run.window import Window
from daybreak.split.row_ranges import RowRange
from daybreak.storage.location import Location
from daybreak.storage.manifests import once


@dataclass(frozen=True)
class Historian:
    """Gives rows the history before their day, by the definitions of whichever model learns or scores them."""

    resources: Resources
    logs: LogsConfig
    folder: Location
    """Where its work is kept."""
    days: Sequence[CleanDay] = ()
    """The usable ones. A day that is neither among them nor left out stays as a state has it, as when logs expire."""
    left_out: frozenset[date] = frozenset()
    first_day: date = date.min
    """No row from before it needs a history."""
    base: str | None = None
    """The version whose states it goes on from."""
    needs_base: bool = True
    """Whether damage to that version is an error."""

    @classmethod
    def of(
        cls,
        request: RunRequest,
        window: Window,
        days: Sequence[CleanDay],
        pointer: Pointer,
        resources: Resources,
        logs: LogsConfig,
    ) -> Self:
        first_day, champions = request.first_day, pointer.champions_before(request.day)
        # The gate excludes a day's rows as they were. Whether they were corrected is known only within the window.
        excluded = {day for day, event in pointer.exclusions.items() if event.data_id is None or day >= first_day}
        left_out = frozenset({*excluded, *window.rulings.refused} - {clean.day for clean in days})
        folder, base = resources.folder_of(request.name), champions[-1] if champions else None
        return cls(resources, logs, folder, days, left_out, first_day, base, request.settings.train.warm_start)

    def without(self, days: Collection[date]) -> Self:
        usable = [clean for clean in self.days if clean.day not in days]
        return replace(self, days=usable, left_out=self.left_out.union(days))

    def write_states(self, features: Sequence[HistoryFeature]) -> list[History]:
        """Settle the run's own states, which its version will carry."""

        def work() -> HistoryStates:
            for feature in features:
                _require_readable(feature, self.days[-1])
            return HistoryStates(
                states=[self.current(HistoryDefinition.of(each, self.logs)).state for each in features]
            )

        states = once(self.folder / STATES_FILE, HistoryStates, work).states if features else []
        return [History(self.folder, state) for state in states]

    def prepare(self, model: StoredModel, row_ranges: Sequence[RowRange]) -> StoredModel:
        """Give a model what it needs to score these rows. What it carries for callers would hold their own day."""
        histories = [self.current(definition, own) for definition, own in read_histories(model.folder).items()]
        return replace(model, history=self.columns(histories, row_ranges, model))

    def columns(
        self, histories: Sequence[History], row_ranges: Sequence[RowRange], model: StoredModel | None = None
    ) -> HistoryColumns:
        """Write the values of rows. Where a `model` has its own form of them, their keys are taken from that."""
        cluster, work, folders = self.resources.cluster, self.resources.work, {}
        reshape, owner = (model.own_rows.matching, model.folder.uri) if model and model.own_rows else (None, None)
        for each in histories:
            folder = self.folder / f"{HISTORY}/values-{fingerprint(each.state.files, owner)}"
            write_column(cluster, work, each, row_ranges, folder, reshape)
            folders[each.feature] = folder
        return HistoryColumns(folders)

    def current(self, definition: HistoryDefinition, own: History | None = None) -> History:
        """Bring a history up to date, from the base's state or else from a model's `own`."""
        if settled := read_histories(self.folder).get(definition):
            return settled
        before = self._inherited.get(definition, own)
        days = self.days if not own or self._can_extend(definition) else ()
        if before and not unread_days(before, days) and self.left_out.isdisjoint(before.state.days):
            return before

        def work() -> HistoryState:
            with progress.timed(f"history of {definition.feature.name}"):
                cluster = self.resources.cluster
                return advance(cluster, definition, before, days, self.left_out, self.first_day, self.folder)

        read = [(clean.day, clean.manifest.data_id) for clean in days]
        name = fingerprint(definition, before and before.state.files, read, sorted(self.left_out))
        return History(self.folder, once(self.folder / f"{HISTORY}/{name}.json", HistoryState, work))

    def _can_extend(self, definition: HistoryDefinition) -> bool:
        """Tell whether today's clean rows still have a stored history's columns, in the meaning that they had."""
        feature, columns = definition.feature, self.days[-1].conversion.columns if self.days else []
        has_columns = all(resolve(name, columns) for name in feature.columns)
        return has_columns and HistoryDefinition.of(feature, self.logs) == definition

    @cached_property
    def _inherited(self) -> dict[HistoryDefinition, History]:
        registry = self.resources.registry
        try:
            return read_histories(registry.verified(registry.version(self.base), HISTORY)) if self.base else {}
        except PermanentError as error:
            if self.needs_base:
                raise
            progress.say(f"Warning: histories start afresh from the window. {error}")
            return {}


def _require_readable(feature: HistoryFeature, today: CleanDay) -> None:
    """Refuse a `mean` or `where` that is mostly of another kind, and warn of one that partly is."""
    rows = read_clean(today.files[0], feature.columns)
    for key, name, kind in (("mean", feature.mean, NUMBER), ("where", feature.where, FLAG)):
        if not (column := name and resolve(name, rows.column_names)):
            continue
        present = rows[column].drop_null()
        if len(misfits := present.filter(column_as(pa.table({column: present}), column, kind).is_null())):
            fault = f"{feature.name} has {key}: {name}, which has {misfits[0].as_py()!r:.60}, not {expected(kind)}."
            remedy = "Name another column, or make one with source.derive."
            if 2 * len(misfits) > len(present):
                raise PermanentError(f"features.history: {fault} {remedy}")
            progress.say(f"Warning: the history {fault} It leaves out such rows. {remedy}")
