"""A day's run: planning it, its stages in order, and their results."""
