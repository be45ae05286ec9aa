"""Run a function on the ranks of a `horovodrun` job: hosts, the launcher, collectives, and building Horovod."""
