"""Scoring, metrics, the gate and the report."""
