"""Store small projects with this release, for every later one to open: python -m tests.promises.write NAME

An archive is never written again. Add one whenever a stored format changes.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import keras

from daybreak.config.operations import SparkConfig
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.registry import decisions
from daybreak.spark import Cluster
from tests.runs import CONFIG, Project, logged
from tests.spark_ml.models import arrays, estimator, frame_of

FOLDER = Path(__file__).parent
ROWS = 2000
MODELS = {
    "dlrm": CONFIG["model"],
    "gdmix": {"kind": "gdmix", "random": [{"entity": "user", "features": ["price"]}, {"entity": "item"}]},
    "custom": {"kind": "custom", "build": "stored_deepfm:build"},
}
GATE = {"min_positives": 10, "max_auc_loss": 0.1, "max_ne_loss": 0.2, "min_auc": None, "collapse_share": None}


def write_project(folder, model):
    """Two days, whose logs have expired; the third day's logs; and the champion's scores of those."""
    project = Project(folder, model=model, gate=GATE)
    if "build" in model:
        shutil.copy(FOLDER.parents[1] / "examples/deepfm.py", folder / "stored_deepfm.py")
    files = [project.write(number, logged(number, ROWS).rows) for number in (1, 2, 3)]
    results = [project.run(number).model_dump(mode="json") for number in (1, 2)]
    assert [result["status"] for result in results] == ["promoted"] * 2
    decisions.pin(project.registry, "A decision to keep.")
    decisions.unpin(project.registry, "")
    scores = project.predict(files[2]).to_pylist()
    (folder / "expected.json").write_text(json.dumps({"results": results, "scores": scores[:200]}))
    for file in files[:2]:
        shutil.rmtree(file.parent)


def write_stages(folder):
    with Cluster(SparkConfig()) as cluster, ranks_in_this_process():
        stage = estimator(folder / "store", run_id="kept", callbacks=[keras.callbacks.TerminateOnNaN()])
        fitted = stage.fit(frame_of(cluster.session))
        stage.setStore("store").save(str(folder / "estimator"))
        fitted.save(str(folder / "model"))
    (folder / "expected.json").write_text(json.dumps(fitted.getModel()(arrays()["x"][:20]).numpy().tolist()))


def anonymous(member):
    return None if "__pycache__" in member.name else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(name):
    os.environ["DAYBREAK_USER"] = "tests"
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(FOLDER / f"{name}.tar.xz", "x:xz") as archive:
        for kind, model in MODELS.items():
            write_project(Path(scratch, kind), model)
        write_stages(Path(scratch, "spark_ml"))
        archive.add(scratch, ".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
