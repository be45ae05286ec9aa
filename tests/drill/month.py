"""A month of bad luck on MinIO, against the same logs with none: python -m tests.drill.month [SEED]

It goes on after a broken promise, lists them all at the end, and then exits with 1.
"""

import os
import random
import sys
import tempfile
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psutil
import yaml
from sklearn.metrics import roc_auc_score

from daybreak import progress
from daybreak.config.load import load_config
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.errors import DaybreakError, PermanentError
from daybreak.export.scorer import SavedModelScorer
from daybreak.registry.store import Registry
from daybreak.run.garbage_collection import collect_garbage
from daybreak.run.leases import read_leases
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster
from daybreak.storage.uris import locate
from tests.drill.attempts import Attempt, adopt_orphans, strays
from tests.drill.faults import Fault, process_faults
from tests.drill.logs import BAD_DAYS, DATA_FAULTS, DAYS, ROWS, Logs
from tests.drill.proxy import passing, relay
from tests.registry.stores import minio_bucket
from tests.runs import CONFIG, FIRST, day

SETTINGS = CONFIG | {
    "source": {"path": "logs/{day}/*.csv.gz", "timestamp": "ts"},
    "model": {},
    "train": {"workers": 2, "window_days": 5, "batch_size": 256, "checkpoint_every_steps": 30},
    "check": {"baseline_days": 5},
    "gate": {"accept_changes": True},
    "gc": {"keep_champions": 2, "keep_days": 2},
}
TRIES, AUC_TOLERANCE, MOST_GROWTH = 4, 0.002, 1.25


def calendar(seed):
    """Each fault's day. Those of the data are apart, and leave the month's end to show that all is learnt."""
    chance = random.Random(seed)
    days_of = dict(zip(DATA_FAULTS, chance.sample(range(5, DAYS - 3, 3), len(DATA_FAULTS)), strict=True))
    others = [*process_faults(seed), "two runs at once", "three workers", "one worker"]
    free = [number for number in range(2, DAYS + 1) if number not in days_of.values()]
    return days_of | dict(zip(others, chance.sample(free, len(others)), strict=True))


def config_in(folder):
    (path := folder / "daybreak.yaml").write(yaml.safe_dump(SETTINGS).encode())
    return path.uri


def calm_month(folder, logs):
    """On one rank, in this process. Returns each day's status, and the registry."""
    path, statuses = config_in(folder), dict.fromkeys(range(1, DAYS + 1), "error")
    for number in statuses:
        logs.deliver(folder, number)
        with ranks_in_this_process(), suppress(PermanentError):
            statuses[number] = run_day(load_config(path, [logs.features(number)]), InlineCluster(), day(number)).status
    return statuses, Registry(load_config(path).registry_location)


class UnluckyMonth:
    def __init__(self, bucket, server, logs, days_of, seed):
        self._bucket, self._server, self._logs, self._days_of = bucket, server, logs, days_of
        self._path, self._faults, self._own = config_in(bucket), process_faults(seed), psutil.Process().children()
        self.registry, self.broken, self.stored_bytes = Registry(load_config(self._path).registry_location), [], []

    def live(self, number, calm_status):
        name = next((name for name, at in self._days_of.items() if at == number), "")
        rows, started = self._logs.deliver(self._bucket, number), time.monotonic()
        self._where, overrides = f"Day {number} ({name or 'no fault'})", [self._logs.features(number)]
        overrides += {"three workers": ["train.workers=3"], "one worker": ["train.workers=1"]}.get(name, [])
        overrides += ["spark.master=local[2]"] * (number % 2)  # by default the driver does such small days itself
        tries = self._try(number, overrides, self._faults.get(name), count=1 + (name == "two runs at once"))
        while any(each.status not in (0, 2) for each in tries[-1:]) and len(tries) < TRIES:
            tries += self._try(number, overrides)
        result = tries[-1].result or {"status": "error"}
        self._expect(tries[-1].status in (0, 2), f"it never finished: {tries[-1].log[-1500:]}")
        self._expect(
            result["status"] == calm_status, f"it ended {result['status']}, and in the calm month {calm_status}"
        )
        self._expect(result.get("rows", {}).get("kept", rows) == rows, f"it kept {result.get('rows')} of {rows} rows")
        self._expect(
            name not in self._faults or self._faults[name].strikes or tries[0].status, "the fault did not strike"
        )
        if name in self._faults and self._faults[name].is_ridden_out:
            self._expect(tries[0].status == 0, f"it was not ridden out: {tries[0].last_words}")
        self._expect(len({str(each.result["version"]) for each in tries if each.result}) <= 1, "two results differ")
        self._expect(name != "full disk" or "no space left" in tries[0].last_words.lower(), "the cause is not named")
        self._expect(" rank" not in name or "Error: Rank 1 " in tries[0].log, f"it blames {tries[0].last_words}")
        self._clean_up()
        said = " ".join(filter(None, (each.last_words for each in tries if each.status)))
        statuses = [each.status for each in tries]
        print(
            f"{self._where}: {result['status']}, exits {statuses}, {time.monotonic() - started:.0f} s. {said}",
            flush=True,
        )

    def _try(self, number, overrides, fault=None, count=1):
        fault = fault or Fault(0)
        arguments = [self._path, f"--day={day(number)}", *(f"--set={each}" for each in (*overrides, *fault.overrides))]
        endpoint = {"AWS_ENDPOINT_URL": "http://{}:{}".format(*self._server.server_address)}
        attempts = [Attempt(arguments, endpoint, fault.has_full_disk) for _ in range(count)]
        fault.process, self._server.decide = attempts[0].process, fault.decide
        for attempt in attempts:
            self._expect(attempt.finish().status is not None, "it hung")
            self._expect(count == 1 or attempt.status == 0, f"a twin failed: {attempt.log[-1500:]}")
            self._expect("Error: " in attempt.log or attempt.status != 1, f"no clear error: {attempt.log[-1500:]}")
        self._expect(not (left := strays(self._own)), f"it left {left}")
        self._server.decide = passing
        self._check_champion()
        return attempts

    def _check_champion(self):
        try:
            if champion := self.registry.champion(self.registry.pointer()):
                self.registry.verified(champion)
                bad = {day(self._days_of[name]) for name in BAD_DAYS} & {
                    each.day for each in self.registry.with_lineage(champion, FIRST).lineage
                }
                self._expect(not bad, f"the champion has learnt {bad}")
        except DaybreakError as error:
            self._expect(False, f"the champion is not whole: {error}")

    def _clean_up(self):
        """A day passes for the leases of killed runs, as it would between real days."""
        config = load_config(self._path)
        for file, lease in read_leases(config.work_location).items():
            file.write(lease.model_copy(update={"expires": lease.expires - timedelta(1)}).to_bytes())
        collect_garbage(config, dry_run=False)
        self._check_champion()
        self.stored_bytes.append(
            sum(each.size for part in (config.work_location, self.registry.root) for each in part.walk())
        )

    def _expect(self, holds, otherwise):
        if not holds:
            self.broken.append(f"{self._where}: {otherwise}")
            print(f"BROKEN: {self.broken[-1]}", flush=True)


def rows_learnt(registry):
    """By the champion and all its ancestors, and then its own holdout."""
    version = registry.champion(registry.pointer())
    rows = registry.outcome(version.version).rows.holdout
    while version:
        rows += registry.outcome(version.version).rows.trained
        version = version.parent and registry.version(version.parent)
    return rows


def final_auc(registry, rows):
    return roc_auc_score(rows["click"], SavedModelScorer(registry.folder(registry.pointer().champion)).score(rows))


def main(seed=0):
    progress.console.quiet, days_of = True, calendar(seed)
    logs = Logs(seed, days_of)
    adopt_orphans()
    with tempfile.TemporaryDirectory() as scratch, minio_bucket(Path(scratch)) as bucket:
        statuses, calm = calm_month(locate(scratch) / "calm", logs)
        with relay(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as server:
            month = UnluckyMonth(bucket, server, logs, days_of, seed)
            for number, status in statuses.items():
                month.live(number, status)
        (ours, theirs), rows = (
            (final_auc(each, logs.next_day.rows) for each in (month.registry, calm)),
            rows_learnt(month.registry),
        )
    good_rows, middle, end = ROWS * (DAYS - len(BAD_DAYS)), max(month.stored_bytes[10:20]), max(month.stored_bytes[20:])
    findings = {
        f"AUC on the next day is {ours:.5f}, and after the calm month {theirs:.5f}.": abs(ours - theirs)
        <= AUC_TOLERANCE,
        f"{rows:,} rows were learnt or are held out, of {good_rows:,} good ones.": rows == good_rows,
        f"Storage peaked at {middle >> 20} MB in days 11 to 20, and {end >> 20} MB after.": end <= MOST_GROWTH * middle,
    }
    broken = [*month.broken, *(text for text, holds in findings.items() if not holds)]
    print(*findings, f"Broken promises: {len(broken)}.", *broken, sep="\n")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
