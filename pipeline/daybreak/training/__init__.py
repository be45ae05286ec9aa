"""Train any network: the loop, the step, schedules and checkpoints."""
