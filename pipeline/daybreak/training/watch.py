"""What `horovodrun`'s output says about each rank."""

import re
from collections import deque
from contextlib import suppress

import psutil

from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.training.job import REPORT_MARK, Report

_EXIT = re.compile(r"Process (\d+) exit with status code (-?\d+)")
_ENDED_BY_LAUNCHER = ("-15", "143")


class Watch:
    def __init__(self, ranks: int) -> None:
        self._latest = {rank: Report(rank=rank, state="started") for rank in range(ranks)}
        self._pids: dict[int, int] = {}
        self._failures: list[Report] = []
        self._exits: list[tuple[int, str]] = []
        self._other_lines: deque[str] = deque(maxlen=20)

    @property
    def are_all_stepping(self) -> bool:
        """Whether every rank has traced its graph and taken a step, and none has finished."""
        return all(report.step and report.state == "step" for report in self._latest.values())

    def read(self, line: str) -> Report | None:
        _, is_report, text = line.partition(REPORT_MARK)
        if not is_report:
            self._other_lines.append(line.rstrip())
            self._exits += [(int(found[1]), found[2]) for found in _EXIT.finditer(line)]
            return None
        report = Report.model_validate_json(text)
        self._latest[report.rank] = report
        self._pids.setdefault(report.rank, report.pid)
        if report.state == "failed":
            self._failures.append(report)
        return report

    def results(self) -> list[Report]:
        """Call when the job has ended. Raises its first cause of failure, if it had one."""
        if all(report.state == "done" for report in self._latest.values()):
            return list(self._latest.values())
        for report in self._failures:
            if not report.is_secondary:
                kind = PermanentError if report.is_permanent else TransientError
                raise kind(f"Rank {report.rank} failed at step {report.step}: {report.error}")
        for rank, status in sorted(self._exits, key=lambda ended: ended[1] in _ENDED_BY_LAUNCHER):
            if self._latest[rank].state != "failed":
                raise TransientError(
                    f"Rank {rank} died at step {self._latest[rank].step} with status {status}; 137 or -9 often means "
                    f"that memory ran out. Run it again. The last output was:\n{self._tail()}"
                )
        cause = self._failures[0].error if self._failures else self._tail()
        raise TransientError(f"horovodrun failed. `daybreak doctor` checks its set-up.\n{cause}")

    def stalled(self, seconds: float) -> DaybreakError:
        """The others wait for the rank that is behind, or stopped."""
        waiting = [report for report in self._latest.values() if report.state != "done"] or [self._latest[0]]
        culprit = min(waiting, key=lambda report: (not self._is_stopped(report.rank), report.step, report.state))
        return TransientError(
            f"Rank {culprit.rank} has made no progress for {seconds:g} s after step {culprit.step}, so the job was "
            "ended. Run it again; if steps or saving really take this long, raise train.timeout_seconds."
        )

    def _is_stopped(self, rank: int) -> bool:
        with suppress(KeyError, psutil.Error):
            return psutil.Process(self._pids[rank]).status() == psutil.STATUS_STOPPED
        return False

    def _tail(self) -> str:
        return "\n".join(self._other_lines)
