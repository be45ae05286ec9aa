"""The only module that imports Horovod."""

import horovod.tensorflow as hvd
import tensorflow as tf


class Ranks:
    """This process's place in a `horovodrun` job. Every rank must make the same calls."""

    def __init__(self) -> None:
        hvd.init()
        self.rank, self.size = int(hvd.rank()), int(hvd.size())

    def total(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        return hvd.allreduce(tensor, op=hvd.Sum, name=name) if self.size > 1 else tensor

    def joined(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        """Every rank's rows, in the order of the ranks."""
        return hvd.allgather(tensor, name=name) if self.size > 1 else tensor

    def close(self) -> None:
        hvd.shutdown()
