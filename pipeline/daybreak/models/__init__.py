"""Embedding tables, DLRM and their optimizers."""
