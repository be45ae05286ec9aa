"""Daybreak: daily retraining for click and recommendation models."""
