"""A custom model's code, found without importing it: that would load TensorFlow."""

import ast
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from daybreak.errors import PermanentError
from daybreak.record import fingerprint


def code_fingerprint(build: str, folder: str | None) -> str:
    """Of the module that has the function. Comments and layout are no part of it."""
    module = build.partition(":")[0]
    if (file := _file_of(module, folder)) is None:
        places = f"in {folder}, nor " if folder else ""
        raise PermanentError(f"model.build: the module {module} is not {places}installed. Correct its name.")
    try:
        return fingerprint(ast.unparse(ast.parse(file.read_bytes(), str(file))))
    except (SyntaxError, ValueError) as error:
        raise PermanentError(f"model.build: {file} is not valid Python: {error}.") from None


def look_first_in(folder: str | None) -> None:
    if folder and folder not in sys.path:
        sys.path.insert(0, folder)


def _file_of(module: str, folder: str | None) -> Path | None:
    first, *others = module.split(".")
    spec = PathFinder.find_spec(first, [*filter(None, [folder]), *sys.path]) or find_spec(first)
    for name in others:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None
