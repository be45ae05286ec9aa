"""Benchmarks are seldom run, so nothing else would notice that a name has gone from under one."""

import ast
import pkgutil
from importlib.util import find_spec
from pathlib import Path

import pytest

FILES = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_what_a_benchmark_imports_from_this_project_exists(file):
    """Imports within a function are left out, as some are of the release."""
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in ("daybreak", "benchmarks"):
            for each in node.names:
                module = pkgutil.resolve_name(node.module)
                assert hasattr(module, each.name) or find_spec(f"{node.module}.{each.name}")
