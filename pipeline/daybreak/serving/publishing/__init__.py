"""Bring other systems up to date with the registry.

Each target compares what it has with the pointer, and does what is missing. So publishing keeps no record of its own,
may be repeated or killed, and catches up after any failure.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Literal

from daybreak.config.publish import PublishConfig
from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.record import Record
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Version
from daybreak.serving.publishing.mlflow_server import publish_to_mlflow
from daybreak.serving.publishing.tf_serving import publish_to_folder
from daybreak.storage.location import Location
from daybreak.storage.uris import locate

ATTEMPTS = 5
Target = Literal["tf_serving", "mlflow"]


class Publication(Record):
    target: Target
    champion: str | None = None
    published_as: str | None = None
    """The number that the champion has there."""
    error: str | None = None


def publish_all(config: PublishConfig, registry: Registry, base: Location) -> list[Publication]:
    """Publish to each target. One that fails neither raises nor stops the other."""
    found = []
    if folder := config.tf_serving:
        found.append(_tried("tf_serving", registry, lambda now: publish_to_folder(locate(folder, base), registry, now)))
    if config.mlflow:
        found.append(_tried("mlflow", registry, partial(publish_to_mlflow, config.mlflow, registry)))
    return found


def _tried(target: Target, registry: Registry, publish: Callable[[Pointer], int | None]) -> Publication:
    """Publish until the champion has held still, so that a slow publisher cannot leave an older one behind."""
    try:
        for _ in range(ATTEMPTS):
            _require_tables_inside(registry.champion(pointer := registry.pointer()))
            number = publish(pointer)
            if registry.pointer().serving_numbers() == pointer.serving_numbers():
                return Publication(
                    target=target, champion=pointer.champion, published_as=str(number) if number else None
                )
        raise TransientError(f"The champion changed {ATTEMPTS} times while it was being published.")
    except Exception as error:  # MLflow's stores have no common class, and no failure here may fail the run
        cause = str(error) if isinstance(error, DaybreakError) else f"{type(error).__name__}: {error!s:.500}."
        return Publication(target=target, error=re.sub(r"(?<=://)[^/\s]*@", "", cause))


def _require_tables_inside(champion: Version | None) -> None:
    """Refuse a champion that was made under another config, and whose SavedModel is not the whole model."""
    if champion and champion.has_tables_beside:
        raise PermanentError(
            f"{champion.version} was made with export.tables: beside, so its SavedModel cannot score alone. The next "
            "champion will be published; or roll back to one with its tables inside."
        )
