"""The tutorial, followed as a newcomer would. Its last step, `daybreak up`, is tested with the scheduler."""

import subprocess
import sys

import pytest
import yaml

from tests.docs.pages import blocks
from tests.support import daybreak_json


@pytest.mark.full
def test_the_tutorial_ends_with_three_versions_and_the_second_as_champion(tmp_path):
    (script,), (*steps, up) = blocks("python", "tutorial"), blocks("sh", "tutorial")

    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    subprocess.run(["sh", "-ec", "".join(steps)], cwd=tmp_path, check=True)

    draft, shown = (
        yaml.safe_load((tmp_path / "daybreak.yaml").read_text()),
        yaml.safe_load(blocks("yaml", "tutorial")[0]),
    )
    assert draft == shown | {"source": shown["source"] | {"path": f"{tmp_path}/{shown['source']['path']}"}}
    listed = daybreak_json("models", tmp_path / "daybreak.yaml")
    assert (len(listed["versions"]), listed["champion"][:10]) == (3, "2026-03-02")
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 20_001
    assert up.startswith("daybreak up")
