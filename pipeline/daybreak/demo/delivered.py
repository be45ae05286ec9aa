"""The demo of `daybreak up`: logs that have arrived, for Airflow to find."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from daybreak.demo import server
from daybreak.demo.files import LOGS_CONFIG, write_day
from daybreak.demo.logs import generate_days
from daybreak.storage.s3 import S3Location

DAYS, ROWS = 5, 30_000
CONFIG = f"""\
{LOGS_CONFIG}
airflow:
  wait:
    marker: _SUCCESS
"""


@contextmanager
def delivered_logs(folder: Path) -> Iterator[Path]:
    """A config, with logs up to yesterday and a registry that lasts as long as the block."""
    for logged in islice(generate_days(datetime.now(UTC).date() - timedelta(DAYS), ROWS), DAYS):
        (write_day(folder, logged) / "_SUCCESS").touch()
    path = folder / "daybreak.yaml"
    if not server.is_available():
        path.write_text(CONFIG)
        yield path
        return
    with server.s3_server():
        S3Location("s3://models").create_bucket()
        path.write_text(f"{CONFIG}registry: s3://models/demo\n")
        yield path
