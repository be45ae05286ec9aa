"""Versions, the champion pointer and promotion."""
