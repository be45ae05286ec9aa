"""A year with nobody watching: python -m tests.drill.year [SEED] [--verbose]

The quick kind of model runs in this process, under the default checks and gate, while the logs meet every ordinary
event on seeded days. It goes on after a broken promise, lists them all at the end, and then exits with 1.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

from daybreak import progress
from daybreak.errors import TransientError
from daybreak.ingest.errors import NoRowsError
from daybreak.run import validation
from daybreak.run.garbage_collection import collect_garbage
from tests.drill.site import UNCHECKED, Site
from tests.drill.world import ORDINARY, World
from tests.runs import day

DAYS, MOST_REFUSED, PROMOTED_WITHIN = 365, 0.01, 4
LASTING = {
    "traffic falls": {"volume": 0.35},
    "traffic rises": {"volume": 6},
    "prices in cents": {"price_unit": 100},
    "items re-keyed": {"item_prefix": "sku"},
    "fewer phones": {"phone_share": 0.15},
    "clicks fall": {"rate": 0.6},
    "clicks rise": {"rate": 1 / 0.6},
}
LABEL_CHANGES = ("clicks fall", "clicks rise")
SPELLS = {"sale": 7, "no logs": 5, "late logs": 5, "scheduler down": 18, "gc neglected": 20}
"""With their lengths in days."""
LET_IN = {"leak let in": "leak", "leak let in and rejected": "leak until evening"}
"""Faults for which the checks are switched off, to see the later defences work."""
FAULTS = [*["leak", "lost clicks"] * 3, *["shuffled labels"] * 2, "dead feature", "half a day", "delivered twice"]
ACCIDENTS = [*["workdir deleted"] * 3, *["empty record"] * 6, "empty lease", "damaged outcome"]


class Calendar:
    """What happens on each day. The long events follow each other; the short ones fall anywhere, some on those."""

    def __init__(self, seed):
        chance, self.events = random.Random(seed), defaultdict(set)
        long = [*LASTING, *SPELLS, *LET_IN, "leak let in", "Black Friday"]
        chance.shuffle(long)
        for first, second in (("traffic falls", "traffic rises"), LABEL_CHANGES):  # so that the logs stay in range
            places = sorted(map(long.index, (first, second)))
            long[places[0]], long[places[1]] = first, second
        slack = DAYS - 20 - sum(SPELLS.get(name, 1) + 6 for name in long)
        number, starts = 10, []
        for name, offset in zip(long, sorted(chance.sample(range(slack), len(long))), strict=True):
            starts.append((name, number + offset))
            self.events[number + offset].add(f"{name} begins" if name in SPELLS else name)
            for later in range(SPELLS.get(name, 0)):
                self.events[number + offset + later].add(name)
            number += SPELLS.get(name, 1) + 6
        # A bad champion can be replaced only by a run on a sound day.
        taken = {at + later for name, at in starts if name in (*LET_IN, "Black Friday") for later in (0, 1, 2)}
        changes = [at for name, at in starts if name in (*LASTING, "sale")]
        overlapping = [at + chance.randrange(4) for at in chance.sample(changes, 3)]
        free = [number for number in range(8, DAYS - 5) if number not in {*taken, *overlapping}]
        days = [*overlapping, *chance.sample(free, len(FAULTS) - len(overlapping))]
        self.faults = dict(zip(days, chance.sample(FAULTS, len(FAULTS)), strict=True))
        self.faults |= {at: LET_IN[name] for name, at in starts if name in LET_IN}
        for name in ACCIDENTS:
            self.events[chance.choice([*chance.sample(free, 2), chance.choice(changes) + 2])].add(name)
        self.holidays = {number: chance.uniform(0.6, 0.85) for number in chance.sample(free, 8)}

    def conditions(self, number):
        found = ORDINARY
        for name in (name for earlier in range(number + 1) for name in sorted(self.events[earlier]) if name in LASTING):
            found = found.times(**LASTING[name])
        found = found.times(3, 1.1) if "sale" in self.events[number] else found
        found = found.times(6, 1.6) if "Black Friday" in self.events[number] else found
        return found.times(self.holidays.get(number, 1))


class Year:
    def __init__(self, folder, seed, is_verbose):
        self.site, self.calendar = Site(folder, World(seed, rows=7000)), Calendar(seed)
        self._chance, self._is_verbose = random.Random(seed), is_verbose
        self.broken, self.statuses, self.sound, self.approvals, self.seconds = [], {}, set(), 0, []
        self.longest_wait = self.longest_bad_reign = self._wait = self._bad_reign = self._label_changes = 0
        self._late, self._unrun, self.out_of_reach = [], [], set()

    def live(self, number):
        events, fault = self.calendar.events[number], self.calendar.faults.get(number)
        self._where = f"Day {number} ({', '.join(sorted({*events, *filter(None, [fault])})) or 'ordinary'})"
        self._label_changes += sum(name in events for name in LABEL_CHANGES)
        self._deliver(number, events)
        if "scheduler down" in events:
            self._unrun.append(number)
            return
        self._have_accidents(number, events)
        result = self._run(number, events)
        if result and number in self.sound:
            self._wait += 1
            self.longest_wait = max(self.longest_wait, self._wait)
            self._expect(self._wait <= PROMOTED_WITHIN, f"it is sound day {self._wait} with no new champion")
        is_promoted = self.site.registry.pointer().champion[:10] == str(day(number))
        self._wait *= number in self.sound and not is_promoted
        self._watch_the_champion(is_promoted)
        self._clean_up(number, events, result)

    def _deliver(self, number, events):
        due = [] if "no logs" in events or "late logs" in events else [number]
        if "late logs" in events:
            self._late.append(number)
        elif self._late and number == self._late[-1] + 2:
            due, self._late = [*self._late, number], []
        for each in due:
            self.site.deliver(each, self.calendar.conditions(each), self.calendar.faults.get(each))
            self.sound |= {each} - self.calendar.faults.keys()

    def _have_accidents(self, number, events):
        site = self.site
        if "empty record" in events and (records := sorted(site.work.path.rglob("*.json"))):
            self._chance.choice(records).write_bytes(b"")
        if "empty lease" in events:
            (site.work / "running/crashed.json").write(b"")
        if "damaged outcome" in events:
            (site.registry.root / f"outcomes/{self._chance.choice(site.registry.names()[-3:])}.json").write(b"{")
        if "workdir deleted" in events and not {"no logs", "late logs"} & events:
            before = site.run(number, until="check")
            site.delete_workdir()
            self._expect(site.run(number, until="check") == before, "losing the workdir changed the check")

    def _run(self, number, events):
        started = time.process_time()
        try:
            result = self.site.run(number, *(UNCHECKED if events & LET_IN.keys() else ()))
        except NoRowsError:
            return None
        self.seconds.append(time.process_time() - started)
        self.statuses[number] = result.status
        if self._is_verbose and (events - SPELLS.keys() or result.status != "promoted" or number not in self.sound):
            print(f"{self._where}: {result.status}. {result.reasons[0] if result.status != 'promoted' else ''}")
        if self._unrun:
            self.out_of_reach |= {each for each in self._unrun if each < number - 14}
            self._expect("No run will learn" in " ".join(result.notes), "it does not say which days are lost")
            self._unrun = []
        if "Black Friday" in events and result.status == "bad_data":
            self.site.accept(number)
            result = self.site.run(number)
        if result.status == "held" and "one approval" in result.reasons[0] and self.approvals < self._label_changes:
            self.site.approve(result)
            self.approvals += 1
        return result

    def _watch_the_champion(self, is_new):
        if is_new:
            self._faulty = self.site.learnt() & self.calendar.faults.keys()
        self._bad_reign = self._bad_reign + 1 if self._faulty else 0
        self.longest_bad_reign = max(self.longest_bad_reign, self._bad_reign)
        self._expect(self._bad_reign != 2, f"the champion has learnt {sorted(self._faulty)}, for a second day")

    def _clean_up(self, number, events, result):
        """`gc` runs twice a week. After it has been neglected, the disk is full."""
        site = self.site
        if "gc neglected" in events and "gc neglected" not in self.calendar.events[number + 1]:
            self._expect("overdue" in " ".join(result.notes), "it does not say that gc is overdue")
            with site.full_disk():
                try:
                    site.run(number)
                    self._expect(False, "the disk is not full")
                except TransientError:
                    collect_garbage(site.config(), dry_run=False)
                self._expect(site.run(number).status == result.status, "gc has made no room")
        elif "gc neglected" not in events and number % 7 in (0, 3):
            collect_garbage(site.config(), dry_run=False)

    def _expect(self, holds, otherwise):
        if not holds:
            self.broken.append(f"{self._where}: {otherwise}")
            print(f"BROKEN: {self.broken[-1]}", flush=True)

    def summary(self):
        sound = self.sound - self.out_of_reach
        refused, stopped = (
            sorted(sound - self.site.learnt()),
            [at for at in sound if self.statuses.get(at) == "bad_data"],
        )
        self._where = "The year"
        self._expect(len(refused) <= MOST_REFUSED * len(sound), "too many sound days were refused")
        records = sorted(self.site.registry.root.glob("versions/*/version.json"))
        early, late = (sum(each.size for each in part) // len(part) for part in (records[20:50], records[-30:]))
        return [
            f"Runs: {dict(Counter(self.statuses.values()))}; approvals: {self.approvals}.",
            f"Faulty days: {len(self.calendar.faults)}. Longest reign of a bad model: {self.longest_bad_reign}.",
            f"The most sound days until a promotion: {self.longest_wait}.",
            f"Sound days never learnt: {len(refused)} of {len(sound)} {refused}; and {len(self.out_of_reach)} were "
            f"older than the window. Stopped at first and learnt later: {len(set(stopped) - set(refused))}.",
            f"version.json has {early:,} bytes in the second month, and {late:,} in the last.",
            f"A run takes {sum(self.seconds[20:50]) / 30:.2f} s of CPU in the second month, "
            f"and {sum(self.seconds[-30:]) / 30:.2f} s in the last.",
            f"Broken promises: {len(self.broken)}.",
            *self.broken,
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--verbose", action="store_true", help="print each day on which anything happens")
    arguments, progress.console.quiet = parser.parse_args(), True
    # Reports decide nothing, and are a quarter of a small day's work.
    no_reports = mock.patch.multiple(validation, render=lambda *_, **__: b"", permutation_importance=lambda *_: {})
    with tempfile.TemporaryDirectory(prefix="drill-") as folder, no_reports:
        year = Year(Path(folder), arguments.seed, arguments.verbose)
        for number in range(1, DAYS + 1):
            year.live(number)
        print(*year.summary(), f"{time.process_time():.0f} s of CPU.", sep="\n")
    return bool(year.broken)


if __name__ == "__main__":
    sys.exit(main())
