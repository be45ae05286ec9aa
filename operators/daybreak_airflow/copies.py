"""Local copies of the configs on S3. Airflow parses DAG files all day long, and they read only these."""

import logging
import os
import re
import time
from pathlib import Path

from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak.errors import DaybreakError, PermanentError
from daybreak.record import fingerprint
from daybreak.storage.outages import without_waiting
from daybreak.storage.uris import locate

FRESH_SECONDS = 15 * 60


def listed_configs() -> list[str]:
    listed = re.split(r",|:(?!//)", os.environ.get("DAYBREAK_CONFIGS", ""))
    return list(dict.fromkeys(filter(None, map(str.strip, listed))))


def is_remote(path: str) -> bool:
    return path.startswith(("s3://", "s3a://"))


class Copy:
    def __init__(self, uri: str) -> None:
        self.uri = uri.replace("s3a://", "s3://", 1)
        folder = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "daybreak-configs"
        self._file, self._failure = (folder / f"{fingerprint(self.uri)}.{kind}" for kind in ("yaml", "error"))

    @property
    def is_fresh(self) -> bool:
        return self._file.exists() and time.time() - self._file.stat().st_mtime < FRESH_SECONDS

    def renew(self) -> None:
        """Fetch a config again.

        A failure is kept for `load` to raise. The last copy outlives an outage or a refusal, and not the config.
        """
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with without_waiting():  # Airflow gives a parse 30 s
                locate(self._file).write(locate(self.uri).read())
        except FileNotFoundError:
            locate(self._failure).write(f"There is no config at {self.uri}. Correct its address.".encode())
            self._file.unlink(missing_ok=True)
        except DaybreakError as error:
            logging.getLogger(__name__).warning("Cannot renew the copy of %s. %s", self.uri, error)
            locate(self._failure).write(str(error).encode())
            if self._file.exists():
                self._file.touch()

    def load(self) -> Config:
        if not self._file.exists():
            unknown = f"{self.uri} has not been fetched. Name it in DAYBREAK_CONFIGS, or in the DAG bundle's `configs`."
            raise PermanentError(self._failure.read_text() if self._failure.exists() else unknown)
        try:
            return load_config(self._file)
        except PermanentError as error:
            os.utime(self._file, (0, 0))  # so that a correction is fetched soon
            raise PermanentError(str(error).replace(str(self._file), self.uri)) from None
