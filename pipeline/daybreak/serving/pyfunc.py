"""A published version, as MLflow's `pyfunc` loads it."""

from typing import Any

from daybreak.export.signature import task_outputs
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

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Give the scores as an array; or, for a model with `tasks`, a DataFrame with a column for each output."""
        if len(self._model.outputs) == 1:
            return self._model.score(model_input)
        import pandas as pd  # MLflow brings it; the consumer does without

        return pd.DataFrame(self._model.predict(model_input))

    def get_raw_model(self) -> Model:
        return self._model


def load_pyfunc(path: str) -> Pyfunc:
    """Load the version that MLflow has downloaded, after checking its files against their SHA-256."""
    folder = locate(path)
    version = require_manifest(folder / "version.json", Version)
    require_whole(folder, {name: digest for name, digest in version.files.items() if name.startswith(PARTS)})
    model = Model(version.version, kind_of(version.model).load(folder), task_outputs(version.tasks))
    return Pyfunc(with_recipe(model, folder))
