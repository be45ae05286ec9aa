"""Spark, started on first use and shared by a run's stages. It distributes tasks; Arrow does the work inside them."""

from daybreak.cluster.failures import carried, reported
from daybreak.cluster.tasks import Cluster

__all__ = ["Cluster", "carried", "reported"]
