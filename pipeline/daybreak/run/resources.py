"""What a command opens once, and hands to each stage."""

from dataclasses import dataclass

from daybreak.registry.store import Registry
from daybreak.spark import Cluster
from daybreak.storage.location import Location


@dataclass(frozen=True)
class Resources:
    cluster: Cluster
    work: Location
    registry: Registry

    def folder_of(self, run: str) -> Location:
        return self.work / f"runs/{run}"
