"""A month of logs, with what is wrong with them. Both months, the calm and the unlucky, get the same."""

import gzip
import io
from itertools import islice

from pyarrow import csv

from daybreak.cli.demo.logs import generate_days, with_a_dead_feature, with_labels_shuffled
from tests.runs import FIRST

DAYS, ROWS = 30, 20_000
BAD_DAYS = {"labels shuffled": with_labels_shuffled, "dead feature": with_a_dead_feature}
DATA_FAULTS = (*BAD_DAYS, "late file", "corrupt file", "new feature")


def _zipped(rows):
    csv.write_csv(rows, text := io.BytesIO())
    return gzip.compress(text.getvalue(), mtime=0)


class Logs:
    def __init__(self, seed, days_of):
        """`days_of` has the number of each fault's day."""
        self._days_of, generated = days_of, generate_days(FIRST, ROWS, seed, users=500, items=100)
        *self._days, self.next_day = islice(generated, DAYS + 1)
        for name, spoil in BAD_DAYS.items():
            self._days[days_of[name] - 1] = spoil(self._days[days_of[name] - 1])

    def deliver(self, folder, number):
        """What has arrived by the day's run. A late or corrupt file is whole a day later. Returns the day's rows."""
        for earlier in (self._days_of["late file"], self._days_of["corrupt file"]):
            if earlier == number - 1:
                self._write(folder, earlier, "early", self._files(earlier)["early"])
        files = self._files(number)
        if number == self._days_of["corrupt file"]:
            files["early"] = files["early"][: len(files["early"]) // 2]
        if is_late := number == self._days_of["late file"]:
            del files["early"]
        for name, data in files.items():
            self._write(folder, number, name, data)
        return ROWS - is_late * ROWS // 10

    def features(self, number):
        ids = ["user", "item", *["device"] * (number >= self._days_of["new feature"])]
        return f"features.categorical={ids}"

    def _files(self, number):
        rows = self._days[number - 1].rows
        return {"early": _zipped(rows[: ROWS // 10]), "rest": _zipped(rows[ROWS // 10 :])}

    def _write(self, folder, number, name, data):
        (folder / f"logs/{self._days[number - 1].day}/{name}.csv.gz").write(data)
