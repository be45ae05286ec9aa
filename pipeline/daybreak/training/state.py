"""A model on one rank: its layers, and their optimizer state."""

from collections.abc import Sequence

import tensorflow as tf

from daybreak.config.training import ModelConfig, OptimizerName
from daybreak.features.schema import Schema
from daybreak.models.dcn import DCNv2
from daybreak.models.dlrm import DLRM
from daybreak.models.embeddings import DistributedEmbeddings
from daybreak.models.optimizers import Rule
from daybreak.models.peers import Peers
from daybreak.models.placement import Placement, plan_tables

FIRST_LOSS_SCALE = 2.0**12


class State:
    """With no rule it can only score; with no seed its tables wait to be loaded."""

    def __init__(
        self,
        config: ModelConfig,
        schema: Schema,
        optimizer: OptimizerName,
        rule: Rule | None = None,
        seed: int | None = None,
        peers: Peers | None = None,
        plan: Sequence[Placement] | None = None,
        policy: str = "float32",
    ) -> None:
        self.config, self.optimizer, width = config, optimizer, config.embedding_dim
        self.plan = plan or plan_tables(
            {each.name: each.rows for each in schema.tables}, width, (peers or Peers()).size
        )
        self.embeddings = DistributedEmbeddings(schema, width, peers=peers, plan=self.plan, optimizer=rule, seed=seed)
        self.network = {"dlrm": DLRM, "dcnv2": DCNv2}[config.kind](config, schema, seed or 0, policy)
        self.dense = {
            name: [weight, *(tf.Variable(tf.zeros_like(weight)) for _ in range(rule.slots if rule else 0))]
            for name, weight in self.network.named_weights().items()
        }
        """Each weight, and then its optimizer state."""
        self.loss_scale = tf.Variable([FIRST_LOSS_SCALE, 0.0])
        """And the steps since it last changed."""
