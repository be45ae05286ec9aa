"""The estimator's checkpoints: a NumPy file for each variable, and an index that is written last."""

import keras
from pydantic import ConfigDict

from daybreak.spark_ml.params import ParameterError
from daybreak.storage.arrays import read_array, write_array
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, require_manifest
from daybreak.training.job import Position


class KerasIndex(Manifest):
    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")

    shapes: list[tuple[int, ...]]
    optimizer: str
    ranks: int
    """The stored learning rate has been multiplied by them."""
    given_rate: float
    """The one that the estimator had."""
    course_id: str | None
    """None once the fit has ended."""
    position: Position
    history: dict[str, list[float | list[float]]]


def outline(model: keras.Model) -> dict[str, object]:
    return {"shapes": [tuple(each.shape) for each in _variables(model)], "optimizer": type(model.optimizer).__name__}


def save(model: keras.Model, folder: Location, **fields: object) -> None:
    for at, variable in enumerate(_variables(model)):
        write_array(folder / f"{at}.npy", variable.numpy())
    (folder / "index.json").write(KerasIndex.model_validate(outline(model) | fields).to_bytes())


def read_index(model: keras.Model, folder: Location) -> KerasIndex:
    index = require_manifest(folder / "index.json", KerasIndex)
    if outline(model) != {"shapes": index.shapes, "optimizer": index.optimizer}:
        raise ParameterError(f"{folder.parent.parent} has another model or optimizer than this. Give another run_id.")
    return index


def load(model: keras.Model, folder: Location) -> KerasIndex:
    """Load the checkpoint's values into the model, with the learning rate of one rank."""
    index = read_index(model, folder)
    for at, variable in enumerate(_variables(model)):
        variable.assign(read_array(folder / f"{at}.npy"))
    if not has_schedule(model.optimizer):
        model.optimizer.learning_rate = model.optimizer.learning_rate / index.ranks
    return index


def has_schedule(optimizer: keras.optimizers.Optimizer) -> bool:
    return not isinstance(getattr(optimizer, "inner_optimizer", optimizer).learning_rate, keras.Variable)


def _variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.weights, *model.optimizer.variables]
