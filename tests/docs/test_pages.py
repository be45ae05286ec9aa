"""The manual's examples work, and its links lead somewhere."""

import re
import shlex
import sys

import pytest
import typer
import yaml

from daybreak.cli.main import app
from daybreak.config.load import load_config
from tests.docs import reference
from tests.docs.pages import PAGES, ROOT, blocks
from tests.runs import CONFIG, Project


def python_in(page):
    (code,) = blocks("python", page)
    return code


def test_the_config_reference_is_that_of_the_models():
    assert reference.PAGE.read_text() == reference.page(), "Run `make docs`."


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text[:20])
def test_a_piece_of_config_is_valid(text, tmp_path):
    piece = yaml.safe_load(text)
    source = CONFIG["source"] | piece.get("source", {})
    others = {key: value for key, value in CONFIG.items() if key != "label" or "tasks" not in piece}
    (path := tmp_path / "daybreak.yaml").write_text(
        yaml.safe_dump(others | piece | {"source": source}, sort_keys=False)
    )

    assert load_config(path).model_fields_set >= piece.keys()


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_an_example_is_valid(path):
    assert load_config(path).features.entries


def test_each_command_takes_the_arguments_that_it_is_shown_with():
    commands = typer.main.get_command(app).commands
    lines = re.findall(r"(?m)^daybreak ([^>\n]*)", "".join(blocks("sh") + blocks("")))
    mentions = re.findall(r"`daybreak ([a-z]+)([^`]*)`", "".join(page.read_text() for page in PAGES))

    assert len(lines) > 8
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)
    for name, rest in mentions:
        assert set(re.findall(r"--[a-z-]+", rest)) <= {flag for each in commands[name].params for flag in each.opts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], anchor


@pytest.mark.slow
def test_the_custom_model_trains_and_the_consumer_scores_with_it(tmp_path, bucket):
    (tmp_path / "from_the_manual.py").write_text(python_in("models"))
    project = Project(tmp_path, days=1, model={"kind": "custom", "build": "from_the_manual:build"}, registry=bucket.uri)
    result = project.run(1)
    sys.path.remove(str(tmp_path))

    exec(blocks("python", "serving")[0].replace("s3://models/ads", bucket.uri), names := {})
    assert (result.status, names["model"].version) == ("promoted", result.version)


@pytest.mark.slow
def test_the_embeddings_example_runs():
    from daybreak.distributed.collectives import Peers

    code = python_in("training").replace("horovod_ranks()", "Peers()")
    exec(f"import numpy as np, tensorflow as tf\n{code}", names := {"Peers": Peers})

    assert names["vectors"].shape == (2, 2, 16)


@pytest.mark.full
def test_the_estimator_example_runs(cluster, tmp_path, monkeypatch):
    from tests.spark_ml.models import frame_of

    monkeypatch.chdir(tmp_path)
    exec(python_in("spark_ml"), names := {"frame": frame_of(cluster.session)})

    assert names["scored"].corr("amount", "amount__output") > 0.9
