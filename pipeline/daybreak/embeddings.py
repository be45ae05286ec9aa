"""Distributed embedding tables, for use in a model of your own. docs/training.md has an example."""

from daybreak.features.schema import Input, Schema
from daybreak.loading.batch import Bag
from daybreak.models.embeddings import DistributedEmbeddings
from daybreak.models.inputs import keras_inputs
from daybreak.models.optimizers import rule_for
from daybreak.models.peers import Peers
from daybreak.models.placement import plan_tables

__all__ = [
    "Bag",
    "DistributedEmbeddings",
    "Input",
    "Schema",
    "horovod_ranks",
    "keras_inputs",
    "plan_tables",
    "rule_for",
]


def horovod_ranks() -> Peers:
    """Join the `horovodrun` job that this process is a rank of."""
    from daybreak.training.collectives import Ranks

    return Ranks()
