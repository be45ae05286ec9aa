"""The horovodrun launcher, the rank loop, checkpoints and export."""
