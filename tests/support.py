"""What tests of several stages share."""

import json
import subprocess
import sys

import yaml

from daybreak.checks.day import Checker
from daybreak.config.load import load_config
from daybreak.ingest.convert import Converter
from daybreak.spark import InlineCluster


def write_config(folder, **keys):
    """Write daybreak.yaml into the folder, and load it."""
    path = folder / "daybreak.yaml"
    path.write_text(yaml.safe_dump({"name": "test", **keys}, sort_keys=False))
    return load_config(path)


def converter_for(config, cluster=None, **options):
    return Converter(config.logs, config.work_location, cluster or InlineCluster(), **options)


def check_day(config, clean, excluded, accepted):
    return Checker(config.check, config.logs, config.work_location).check(clean, excluded, accepted)


def daybreak(*arguments, status=0):
    """Run the command as a user would."""
    finished = subprocess.run(
        [sys.executable, "-m", "daybreak", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert finished.returncode == status, finished.stderr
    return finished


def daybreak_json(*arguments, status=0):
    return json.loads(daybreak(*arguments, "--json", status=status).stdout)
