"""What is public keeps working: the list of its names may only grow."""

import os
import subprocess
import sys

import pytest

from tests.promises import surface


def require_exactly(found, *kinds):
    listed = {line for line in surface.recorded() if line.startswith(kinds)}

    assert sorted(listed - found) == [], "These are promised to users. Put them back."
    assert sorted(found - listed) == [], "If these are to be kept for ever: python -m tests.promises.surface"


def test_every_command_flag_and_key_is_still_there_and_a_new_one_is_listed():
    require_exactly(surface.quick_names(), "command", "config", "json")


@pytest.mark.slow
def test_every_class_function_and_route_is_still_there_and_a_new_one_is_listed(tmp_path, pytestconfig):
    """In another process, because importing Airflow takes over logging."""
    code = "import sys; from tests.promises.surface import *; Path(sys.argv[1]).write_text('\\n'.join(slow_names()))"
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    command = [sys.executable, "-c", code, tmp_path / "names"]
    subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, check=True)

    require_exactly(set((tmp_path / "names").read_text().splitlines()), "python", "route")
