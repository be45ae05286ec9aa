"""The collectives of a `horovodrun` job. This is the only module that imports Horovod."""

import horovod.tensorflow as hvd
import tensorflow as tf

from daybreak.distributed.collectives import Peers


class Ranks(Peers):
    """This process's place in a `horovodrun` job."""

    def __init__(self) -> None:
        hvd.init()
        self.rank, self.size = int(hvd.rank()), int(hvd.size())
        self.has_nccl = bool(hvd.nccl_built())

    def total(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        return hvd.allreduce(tensor, op=hvd.Sum, name=name) if self.size > 1 else tensor

    def joined(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        return _shaped_like(tensor, hvd.allgather(tensor, name=name)) if self.size > 1 else tensor

    def exchanged(self, tensor: tf.Tensor, counts: tf.Tensor, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        if self.size == 1:
            return tensor, counts
        received, received_counts = hvd.alltoall(tensor, splits=counts, name=name)
        return _shaped_like(tensor, received), received_counts

    def close(self) -> None:
        hvd.shutdown()


def _shaped_like(sent: tf.Tensor, received: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(received, [None, *sent.shape[1:]])
