"""Spark, started on first use and shared by a run's stages. It distributes tasks; Arrow does the work inside them."""

from daybreak.spark.cluster import Cluster, InlineCluster
from daybreak.spark.workers import carried, reported

__all__ = ["Cluster", "InlineCluster", "carried", "reported"]
