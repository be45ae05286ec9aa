"""What a layer needs of the other ranks."""

import tensorflow as tf


class Peers:
    """A job of one rank. `daybreak.training.collectives.Ranks` is the same over Horovod.

    Every rank makes the same calls, under the same names.
    """

    rank, size = 0, 1

    def total(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        return tensor

    def joined(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        """Every rank's rows, in the order of the ranks."""
        return tensor

    def exchanged(self, tensor: tf.Tensor, counts: tf.Tensor, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Send consecutive rows to each rank, `counts` of them. Returns the rows received, and their counts."""
        return tensor, counts

    def close(self) -> None:
        """Leave the job."""
