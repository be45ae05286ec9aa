"""The how-to for a new network, followed on a copy of the source."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.docs.pages import ROOT, blocks
from tests.runs import NETWORK, Project

TWO_DAYS = """
import json, pathlib, sys
from tests.runs import Project
project = Project(pathlib.Path(sys.argv[1]))
print(json.dumps([project.run(1).model_dump(mode="json"), project.run(2).model_dump(mode="json")]))
"""


@pytest.mark.slow
def test_a_network_that_is_added_as_the_manual_says_is_promoted_and_continued(tmp_path):
    shutil.copytree(ROOT / "pipeline", tmp_path / "pipeline")
    steps = [text.removeprefix("# ").split("\n", 1) for text in blocks("python", "new-network")]
    (network_file, network), (settings_file, settings), (table_file, entry) = ((tmp_path / a, b) for a, b in steps)
    network_file.write_text(network)
    settings_file.write_text(f"{settings_file.read_text()}\n\n{settings}")
    table_file.write_text(table_file.read_text().replace("NETWORKS = {\n", f"NETWORKS = {{\n{entry}"))
    project = Project(tmp_path / "project", days=2, model=NETWORK | {"kind": "nfm", "pair_dim": 8})

    environment = os.environ | {"PYTHONPATH": f"{tmp_path / 'pipeline'}:{ROOT}"}
    output = subprocess.check_output([sys.executable, "-c", TWO_DAYS, project.folder], env=environment)

    first, second = json.loads(output)
    assert (first["status"], second["status"], second["parent"]) == ("promoted", "promoted", first["version"])
    assert second["metrics"]["auc"] > 0.68
