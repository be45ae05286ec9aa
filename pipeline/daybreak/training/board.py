"""Scalars for TensorBoard, in the workdir."""

import time

import tensorflow as tf

from daybreak.storage.location import Location
from daybreak.storage.tfrecords import frame

FLUSH_SECONDS = 30


class Board:
    """The file is small and is written whole, as S3 cannot append."""

    def __init__(self, folder: Location) -> None:
        self._file = folder / f"events.out.tfevents.{int(time.time())}.daybreak"
        self._events = [tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")]
        self._flushed = time.monotonic()

    def add(self, step: int, **scalars: float) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._events.append(tf.compat.v1.Event(wall_time=time.time(), step=step, summary={"value": values}))
        if time.monotonic() > self._flushed + FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._file.write(frame(event.SerializeToString() for event in self._events))
        self._flushed = time.monotonic()
