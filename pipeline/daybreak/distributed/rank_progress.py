"""What each rank reports as it goes, and what the launcher concludes from that."""

import re
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import Field

from daybreak.config.training import TrainConfig
from daybreak.distributed.hardware import Device, Hardware, hardware_of
from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.record import Record

REPORT_MARK = "daybreak-rank:"
PULSE_MARK, PULSE_SECONDS = "daybreak-alive:", 1
"""A rank prints this, with its number, for as long as its process runs at all."""

_PULSE = re.compile(rf"{PULSE_MARK}(\d+)")
_MISSED_PULSES = 3
_EXIT = re.compile(r"Process (\d+) exit with status code (-?\d+)")
_ENDED_BY_LAUNCHER = ("-15", "143")
_DEADLINES = {"starting": "start_timeout_seconds", "saving": "save_timeout_seconds", "step": "timeout_seconds"}


class Report(Record):
    """A line that a rank prints for the launcher: where it is, and how fast it is going."""

    rank: int
    state: Literal["starting", "step", "saving", "done", "failed"]
    step: int = 0
    rows: int = 0
    """That this rank has trained on since it started."""
    loss: float | None = None
    seconds: float = 0.0
    """Spent on those rows, the first step and saving aside."""
    wait_seconds: float = 0.0
    first_step: int = 0
    first_rows: int = 0
    peak_memory_mb: int = 0
    device: Device | None = None
    """Told when the rank has joined the job, and when it is done."""
    result: dict[str, Any] = Field(default={})
    """What a rank that is done hands back, as JSON."""
    note: str = ""
    """A line for the user."""
    error: str = ""
    is_permanent: bool = False
    is_secondary: bool = False
    """A collective failed, which means that another rank did first."""

    @property
    def rows_per_second(self) -> float:
        return (self.rows - self.first_rows) / self.seconds if self.seconds else 0.0

    def send(self) -> None:
        sys.stdout.write(f"{REPORT_MARK}{self.model_dump_json(exclude_defaults=True)}\n")
        sys.stdout.flush()


Tell = Callable[[Report], None]


class RankProgress:
    """Reads a job's output, and says which rank failed or is late."""

    def __init__(self, config: TrainConfig, hosts: Sequence[str], is_export: bool = False) -> None:
        """Start watching a job. `hosts` has each rank's host."""
        self._config, self._hosts, self._is_export = config, hosts, is_export
        self._latest = {rank: Report(rank=rank, state="starting") for rank in range(len(hosts))}
        self._heard = dict.fromkeys(self._latest, 0)
        self._pulses = dict.fromkeys(self._latest, 0.0)
        self._devices: dict[int, Device] = {}
        self._failures: list[Report] = []
        self._exits: list[tuple[int, str]] = []
        self._other_lines: deque[str] = deque(maxlen=20)

    @property
    def patience_seconds(self) -> float:
        """Say how long all ranks may now be silent."""
        return float(getattr(self._config, self._deadline_key))

    @property
    def rows_per_second(self) -> float:
        return sum(report.rows_per_second for report in self._latest.values())

    @property
    def are_done(self) -> bool:
        return all(report.state == "done" for report in self._latest.values())

    def read(self, line: str) -> Report | None:
        if pulse := _PULSE.search(line):
            self._pulses[int(pulse[1])] = time.monotonic()
            return None
        _, is_report, text = line.partition(REPORT_MARK)
        if not is_report:
            self._other_lines.append(line.rstrip())
            self._exits += [(int(found[1]), found[2]) for found in _EXIT.finditer(line)]
            return None
        try:
            report = Report.model_validate_json(text)
        except ValueError:  # the rank died in mid-line
            return None
        self._latest[report.rank] = report
        self._heard[report.rank] += 1
        if report.device:
            self._devices[report.rank] = report.device
        if report.state == "failed":
            self._failures.append(report)
        return report

    def hardware(self) -> Hardware | None:
        """Say what a training job runs on once all its ranks have told, or raise if that will not do."""
        if self._is_export or len(self._devices) < len(self._hosts):
            return None
        return hardware_of([self._devices[rank] for rank in self._latest], self._config.device)

    def results(self) -> list[Report]:
        """Return the ranks' last reports once the job has ended, or raise its first cause of failure."""
        if self.are_done:
            return list(self._latest.values())
        for report in self._failures:
            if not report.is_secondary:
                kind = PermanentError if report.is_permanent else TransientError
                raise kind(f"{self._name(report.rank)} failed at step {report.step}: {report.error}")
        for rank, status in sorted(self._exits, key=lambda ended: ended[1] in _ENDED_BY_LAUNCHER):
            if self._latest[rank].state != "failed":
                raise TransientError(
                    f"{self._name(rank)} died at step {self._latest[rank].step} with status {status}; 137 or -9 often "
                    f"means that memory ran out. Run it again. The last output was:\n{self._tail()}"
                )
        cause = self._failures[0].error if self._failures else self._tail()
        if self._is_export:
            raise TransientError(f"The export died. It needs memory for the whole model.\n{cause}")
        raise TransientError(f"horovodrun failed. `daybreak doctor` checks its set-up.\n{cause}")

    def stalled(self) -> DaybreakError:
        """Name the ranks that hold the job up.

        All ranks report at the same points, so the others are waiting for those that have reported least.
        One that froze within a step has reported as often as they have, and is known by its pulse.
        """
        heard = {
            rank: count for rank, count in self._heard.items() if self._latest[rank].state != "done"
        } or self._heard
        recently = max(self._pulses.values()) - _MISSED_PULSES * PULSE_SECONDS
        frozen = [rank for rank in heard if self._pulses[rank] < recently]
        late = frozen or [rank for rank, count in heard.items() if count == min(heard.values())]
        return TransientError(
            f"{', '.join(map(self._name, late))} made no progress for {self.patience_seconds:g} s at step "
            f"{self._latest[late[0]].step}, so the job was ended. Run it again; if it really takes this long, raise "
            f"train.{self._deadline_key}."
        )

    @property
    def _deadline_key(self) -> str:
        states = {report.state for report in self._latest.values()}
        return next((key for state, key in _DEADLINES.items() if state in states), "start_timeout_seconds")

    def _name(self, rank: int) -> str:
        where = "" if self._hosts[rank] == "localhost" else f" on {self._hosts[rank]}"
        return "The export" if self._is_export else f"Rank {rank}{where}"

    def _tail(self) -> str:
        return "\n".join(self._other_lines)
