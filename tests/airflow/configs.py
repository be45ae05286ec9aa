"""Configs for tests that never read the logs, and an interpreter that only pretends to run stages."""

import sys
import time

from tests.support import write_config

SUCCEED = 'echo "{\\"stage\\": \\"$3\\", \\"day\\": \\"$6\\", \\"files\\": [1]}"'


def config_in(folder, **keys):
    usual = {"source": {"path": "logs/{day}/*.csv"}, "label": "click", "features": {"numeric": ["price"]}}
    return write_config(folder, **usual | keys)


def clicks_within(within, path="clicks/{day}/*.csv", **keys):
    if within is None:
        return {}
    events = [{"name": "click", "path": path, "key": "id", "within": within, **keys}]
    return {"source": {"path": "logs/{day}/*.csv", "timestamp": "ts", "events": events}}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def stand_in(folder, real=(), **scripts):
    """Commands in `real` are Daybreak's; those in `scripts` run the given shell text first; the others succeed."""
    scripts |= dict.fromkeys(real, f'exec {sys.executable} "$@"')
    cases = "".join(f"{command}) {script};;\n" for command, script in scripts.items())
    python = folder / "python"
    python.write_text(f'#!/bin/sh\necho "$@" >> {folder}/commands\ncase $3 in\n{cases}esac\n{SUCCEED}\n')
    python.chmod(0o755)
    return python


def wait_until(condition, seconds=600, every=0.2):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(every)
    return value
