"""A published version, as MLflow's `pyfunc` loads it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daybreak.models.kinds import kind_of
from daybreak.registry.versions import Version
from daybreak.serving.model import Model, with_recipe
from daybreak.serving.preprocessing import PREPROCESSING
from daybreak.storage.artifacts import require_whole
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate

PARTS = ("saved_model", "features", PREPROCESSING)
"""Those of a version that MLflow is given."""


class Pyfunc:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> NDArray[np.float32]:
        return self._model.score(model_input)

    def get_raw_model(self) -> Model:
        return self._model


def load_pyfunc(path: str) -> Pyfunc:
    """Load the version that MLflow has downloaded, after checking its files against their SHA-256."""
    folder = locate(path)
    version = require_manifest(folder / "version.json", Version)
    require_whole(folder, {name: digest for name, digest in version.files.items() if name.startswith(PARTS)})
    return Pyfunc(with_recipe(Model(version.version, kind_of(version.model).load(folder)), folder))
