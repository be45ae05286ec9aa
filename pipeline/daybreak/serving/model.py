"""Load a version from the registry, and score a caller's rows with it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daybreak.export.scorer import Scorer
from daybreak.export.signature import task_outputs
from daybreak.features.history.carried import CarriedHistory, read_carried
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.vocabulary import is_chain, read_admitted
from daybreak.models.kinds import kind_of
from daybreak.registry.store import Registry
from daybreak.registry.versions import Version
from daybreak.rows.column_types import ColumnType
from daybreak.rows.ids import has_fractions
from daybreak.serving.preprocessing import PREPROCESSING, Preprocessor, read_recipe
from daybreak.serving.request import Request
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import SCORE


class Model:
    """A version, in memory. It stays usable whatever then happens to the registry, and from several threads."""

    def __init__(self, version: str, scorer: Scorer, tasks: Sequence[str] = ()) -> None:
        self.version, self._scorer, self._preprocessor = version, scorer, Preprocessor(scorer.columns)
        self._history, self._tasks = CarriedHistory(), tasks

    @property
    def outputs(self) -> list[str]:
        """The names that `predict` gives: `score`, and then those of the config's `tasks`, if it has any."""
        return [SCORE, *self._tasks]

    @property
    def inputs(self) -> list[str]:
        """The columns that the model itself takes, after joins and `derive`. A history is taken by its keys."""
        return list(self._preprocessor.inputs)

    @property
    def required(self) -> list[str]:
        """The columns that a caller must send. All other inputs are made from them."""
        return self._preprocessor.recipe.required(self.inputs)

    def score(
        self, rows: Any, context: Mapping[str, Any] | None = None, *, raw: bool | None = None
    ) -> NDArray[np.float32]:
        """Score each row, in order: by the config's `score`, or else by the prediction of its label or main task.

        `rows` is a list of dicts, a dict of columns, a pandas DataFrame or an Arrow table. `context` has the values
        that all rows share. Inputs that neither has are joined or derived. None or NaN is a missing value.

        `raw` matters only where `derive` replaces an input under its own name: true takes the caller's column as
        logged, and false as derived. By default it is true for a request that lacks an input. Rows that have them all
        are taken as derived; with a context, such a request must say.
        """
        return self.predict(rows, context, raw=raw)[SCORE]

    def predict(
        self, rows: Any, context: Mapping[str, Any] | None = None, *, raw: bool | None = None
    ) -> dict[str, NDArray[np.float32]]:
        """Give each row's `score`, and then each task's prediction under its name. It takes what `score` does."""
        if not len(rows):
            return {name: np.zeros(0, np.float32) for name in self.outputs}
        return self._scorer.predict(self._history.filled(self._preprocessor.make_inputs(Request(rows, context), raw)))


def types_of(model: Model) -> dict[str, ColumnType]:
    return model._preprocessor.inputs


def with_recipe(model: Model, folder: Location) -> Model:
    """Give a model the joins, `derive` and history that its version's folder has."""
    schema = require_manifest((features := folder / "features") / SCHEMA_FILE, Schema)
    inputs, recipe, whole_ids = schema.request_columns, read_recipe(folder), _whole_ids(schema, features)
    optional = {each.name: schema.columns[each.name] for each in schema.carried}
    model._preprocessor = Preprocessor(inputs, recipe, folder / PREPROCESSING, whole_ids, optional)
    model._history = read_carried(features)
    return model


def _whole_ids(schema: Schema, features: Location) -> list[str]:
    """List the inputs whose vocabularies have no value such as 1.0 or 1.1, and so lose none if 7.0 is read as 7."""
    return [
        each.name
        for each in schema.embedded
        if each.vocabulary
        and not is_chain(file := features / each.vocabulary)
        and not has_fractions(read_admitted(file)["value"])
    ]


def load_model(registry: Registry, version: Version) -> Model:
    """Load a version with its side tables, after checking its files against their SHA-256."""
    folder = registry.verified(version, PREPROCESSING)
    return with_recipe(Model(version.version, load_scorer(registry, version), task_outputs(version.tasks)), folder)


def load_scorer(registry: Registry, version: Version) -> Scorer:
    """Load a version, after checking its files against their SHA-256."""
    return kind_of(version.model).load(registry.verified(version, "saved_model", "features"))


def load_champion(registry_uri: str | Path) -> Model:
    """Load the champion, after checking its files against their SHA-256."""
    registry = Registry(locate(registry_uri))
    return load_model(registry, registry.find(None))


def load_version(registry_uri: str | Path, version: str) -> Model:
    """Load any version that `daybreak models` lists, whether or not it was promoted."""
    registry = Registry(locate(registry_uri))
    return load_model(registry, registry.find(version))


def champion_version(registry_uri: str | Path) -> str | None:
    """Name the champion. This is cheap enough to poll: load again when it differs from your model's `version`."""
    return Registry(locate(registry_uri)).pointer().champion
