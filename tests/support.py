"""What tests of several stages share."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from daybreak.checks.day import Checker
from daybreak.config.load import load_config
from daybreak.ingest.convert import Converter
from daybreak.registry.pointer import Event, Pointer
from daybreak.run.window import check_window
from daybreak.spark import InlineCluster
from daybreak.split.holdout import earlier_days

ROOT = Path(__file__).parents[1]


def write_config(folder, **keys):
    """Write daybreak.yaml into the folder, and load it."""
    path = folder / "daybreak.yaml"
    path.write_text(yaml.safe_dump({"name": "test", **keys}, sort_keys=False))
    return load_config(path)


def converter_for(config, cluster=None, **options):
    return Converter(config.logs, config.work_location, cluster or InlineCluster(), **options)


def checked_window(config, clean, excluded, accepted, has_champion=False):
    """Check a day against those of the two weeks before it that have logs."""
    events = [Event(action="exclude", days=(day,)) for day in excluded]
    events += [Event(action="include", days=(day,), overrides_check=True) for day in accepted]
    checker = Checker(config.check, config.logs, config.work_location, has_champion)
    earlier = [] if config.source.is_fixed else earlier_days(clean.day, config.holdout, config.train.window_days)
    return check_window(converter_for(config), checker, earlier, clean, Pointer(history=events))[0]


def check_day(*arguments, **options):
    return checked_window(*arguments, **options).check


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
