"""The stages, joined into a day's run."""
