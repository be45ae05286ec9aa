import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from daybreak.cli.tools import setup
from daybreak.errors import PermanentError
from daybreak.native import build

COMPILER = """#!/bin/sh
for last; do :; done
echo "$@" >> "$0.log"; printf half > "$last"; sleep 0.1; {ending}
"""


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Stand in for the compiler, with an empty cache and a copy of the source."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", str(tmp_path / "c++"))
    monkeypatch.setattr(build, "SOURCE", shutil.copytree(build.SOURCE, tmp_path / "source"))

    def install(ending='printf whole > "$last"'):
        (tmp_path / "c++").write_text(COMPILER.format(ending=ending))
        (tmp_path / "c++").chmod(0o755)

    return install


def test_of_several_that_need_the_library_at_once_one_builds_it_and_none_sees_a_part(compiler, tmp_path):
    compiler()
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: build.ensure_operations().read_text(), range(4)))

    assert found == ["whole"] * 4
    assert (tmp_path / "c++.log").read_text().count("operations.cc") == 1


def test_other_source_or_instructions_get_another_library(compiler, monkeypatch):
    compiler()
    monkeypatch.setattr(build, "cpu_features", lambda: {"avx2", "fma"})
    first = build.ensure_operations()
    (build.SOURCE / "tables.h").write_text("// changed")
    second = build.ensure_operations()
    monkeypatch.setattr(build, "cpu_features", set)

    assert len({first, second, build.ensure_operations()}) == 3


def test_a_failed_build_says_why_and_is_tried_again(compiler):
    compiler("echo no such header >&2; exit 1")
    with pytest.raises(PermanentError, match=r"(?s)Set CXX.*no such header"):
        build.ensure_operations()
    compiler()

    assert build.ensure_operations().read_text() == "whole"


@pytest.mark.parametrize(("name", "content"), [("so", b""), ("so", b"whale"), ("sha256", b"\xff"), ("sha256", None)])
def test_a_damaged_library_is_built_again(compiler, tmp_path, name, content):
    compiler()
    damaged = build.ensure_operations().with_suffix(f".{name}")
    damaged.unlink() if content is None else damaged.write_bytes(content)

    assert [build.ensure_operations().read_text() for _ in range(2)] == ["whole"] * 2
    assert (tmp_path / "c++.log").read_text().count("operations.cc") == 2


def test_setup_goes_on_without_the_operations_and_says_why(compiler, monkeypatch, capsys):
    compiler("echo no such header >&2; exit 1")
    monkeypatch.setattr("daybreak.distributed.horovod_build.ensure_horovod", lambda _: "horovodrun")
    monkeypatch.setattr("daybreak.progress.console.quiet", False)
    setup(as_json=True)
    printed, said = capsys.readouterr()

    assert json.loads(printed) == {"horovodrun": "horovodrun", "operations": None}
    assert "Training works without them" in " ".join(said.split())
    assert "no such header" in said
