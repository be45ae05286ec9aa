"""How a job reaches the embedding layers that a model's own code makes."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from daybreak.models.optimizers import Rule
from daybreak.models.peers import Peers
from daybreak.models.placement import Placement

if TYPE_CHECKING:
    from daybreak.models.embeddings import DistributedEmbeddings


@dataclass(frozen=True)
class Setting:
    """What a job decides for every layer that its model makes."""

    peers: Peers
    rule: Rule | None
    seed: int | None
    plan: Callable[[Mapping[str, int], int], list[Placement]]
    """Takes the tables' rows and their width."""
    layers: list["DistributedEmbeddings"] = field(default_factory=list)


JOB_SETTING: ContextVar[Setting | None] = ContextVar("setting", default=None)
