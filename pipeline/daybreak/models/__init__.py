"""Embedding tables, the models, and their optimizers."""
