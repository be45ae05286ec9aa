"""Generated logs with a known truth, run through the whole pipeline."""
