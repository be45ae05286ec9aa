"""The kind `custom`. Its code is found without importing it, which would load TensorFlow."""

import ast
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from daybreak.config.models import CustomSettings, ModelSettings
from daybreak.embeddings.placement import Placement
from daybreak.errors import PermanentError
from daybreak.models.base import NetworkKind
from daybreak.record import fingerprint
from daybreak.training.job import Job


class CustomKind(NetworkKind):
    def __init__(self) -> None:
        super().__init__("daybreak.models.custom.network:CustomNetwork")

    def code_id(self, settings: ModelSettings, folder: str | None) -> str:
        """Fingerprint the module that has the function. Comments and layout are no part of it."""
        assert isinstance(settings, CustomSettings)
        module = str(settings.build).partition(":")[0]
        if (file := _file_of(module, folder)) is None:
            places = f"in {folder}, nor " if folder else ""
            raise PermanentError(f"model.build: the module {module} is not {places}installed. Correct its name.")
        try:
            return fingerprint(ast.unparse(ast.parse(file.read_bytes(), str(file))))
        except (SyntaxError, ValueError) as error:
            raise PermanentError(f"model.build: {file} is not valid Python: {error}.") from None

    def adapts_to_features(self, settings: ModelSettings) -> bool:
        """Say no: nothing tells what the weights stand for, so they carry over only to the very same model."""
        return False

    def plan_tables(self, job: Job) -> list[Placement]:
        """Plan nothing, as only the ranks know which tables the model makes."""
        return []


def _file_of(module: str, folder: str | None) -> Path | None:
    first, *others = module.split(".")
    spec = PathFinder.find_spec(first, [*filter(None, [folder]), *sys.path]) or find_spec(first)
    for name in others:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None
