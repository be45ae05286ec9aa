"""Which rows a run learns and which it holds out."""
