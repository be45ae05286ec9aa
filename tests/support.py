"""What tests of several stages share."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from daybreak.checks.day import Checker
from daybreak.config.load import load_config
from daybreak.ingest.convert import Converter
from daybreak.spark import InlineCluster

ROOT = Path(__file__).parents[1]


def write_config(folder, **keys):
    """Write daybreak.yaml into the folder, and load it."""
    path = folder / "daybreak.yaml"
    path.write_text(yaml.safe_dump({"name": "test", **keys}, sort_keys=False))
    return load_config(path)


def converter_for(config, cluster=None, **options):
    return Converter(config.logs, config.work_location, cluster or InlineCluster(), **options)


def check_day(config, clean, excluded, accepted):
    return Checker(config.check, config.logs, config.work_location).check(clean, excluded, accepted)


def daybreak(*arguments, status=0, quick=False):
    """Run the command as a user would. With `quick`, it knows the quick kind of model."""
    command = [sys.executable, *(("-c", "import tests.quick, daybreak.__main__") if quick else ("-m", "daybreak"))]
    finished = subprocess.run(
        [*command, *map(str, arguments)], cwd=ROOT if quick else None, capture_output=True, text=True, check=False
    )
    assert finished.returncode == status, finished.stderr
    return finished


def daybreak_json(*arguments, **options):
    return json.loads(daybreak(*arguments, "--json", **options).stdout)
