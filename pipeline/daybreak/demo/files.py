"""The generated logs as files, and the config that reads them."""

from pathlib import Path

from pyarrow import csv

from daybreak.demo.logs import LoggedDay

LOGS_CONFIG = """\
name: demo
source:
  path: logs/{day}/*.csv
  timestamp: ts
label: click
features:
  numeric: [price]
  categorical: [user, item, device]
  multi_hot: [{name: tags, separator: "|"}]"""


def write_day(folder: Path, logged: LoggedDay) -> Path:
    """Returns the day's own folder."""
    logs = folder / f"logs/{logged.day}"
    logs.mkdir(parents=True)
    csv.write_csv(logged.rows, logs / "clicks.csv")
    return logs
