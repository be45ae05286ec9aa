"""Vocabularies and transforms; clean rows become encoded, shuffled examples."""
