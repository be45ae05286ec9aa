"""The shard plan, and the readers that follow it."""
