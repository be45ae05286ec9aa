"""A notifier that writes to a file. Only Airflow's processes import it."""

from pathlib import Path

from airflow.sdk import BaseNotifier


class FileNotifier(BaseNotifier):
    template_fields = ("message",)

    def __init__(self, path, message):
        super().__init__()
        self.path, self.message = path, message

    def notify(self, conmessage):
        with Path(self.path).open("a") as file:
            print(self.message, file=file)
