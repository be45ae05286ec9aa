"""Embedding tables spread over ranks, for use in a model of your own. docs/training.md has an example.

Names load on first use, because the launcher plans tables without importing TensorFlow.
"""

import pkgutil
from typing import Any

_HOMES = {
    "Bag": "loading.batch",
    "DistributedEmbeddings": "embeddings.layer",
    "Input": "features.schema",
    "Schema": "features.schema",
    "horovod_ranks": "distributed.rank",
    "keras_inputs": "embeddings.inputs",
    "plan_tables": "embeddings.placement",
    "rule_for": "embeddings.optimizers",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"daybreak.{_HOMES[name]}:{name}")
