"""Read ahead in a thread, up to a number of bytes."""

import threading
from collections import deque
from collections.abc import Generator, Iterator

from daybreak.loading.layout import B


def prefetched(batches: Iterator[B], max_bytes: int) -> Generator[B]:
    """The reader waits while this much is queued, so at most one batch more is ever held. Its errors arrive in turn."""
    queue: deque[B | BaseException | None] = deque()
    changed = threading.Condition()
    held_bytes, is_closed = 0, False

    def put(item: B | BaseException | None) -> None:
        nonlocal held_bytes
        with changed:
            queue.append(item)
            held_bytes += 0 if item is None or isinstance(item, BaseException) else item.nbytes
            changed.notify_all()
            changed.wait_for(lambda: held_bytes < max_bytes or is_closed)

    def read() -> None:
        try:
            for batch in batches:
                put(batch)
                if is_closed:
                    return
            put(None)
        except BaseException as error:
            put(error)

    def take() -> B | None:
        nonlocal held_bytes
        with changed:
            changed.wait_for(lambda: queue)
            item = queue.popleft()
            if isinstance(item, BaseException):
                raise item
            held_bytes -= 0 if item is None else item.nbytes
            changed.notify_all()
            return item

    threading.Thread(target=read, name="prefetch", daemon=True).start()
    try:
        while (batch := take()) is not None:
            yield batch
    finally:
        with changed:
            is_closed = True
            changed.notify_all()
