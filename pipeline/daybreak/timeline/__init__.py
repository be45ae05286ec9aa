"""Which rows a run learns and which it holds out: pure functions of lineage and manifests."""
