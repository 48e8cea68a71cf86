"""Closes sockets away from the loop.

Unread messages may carry descriptors, which are closed with the socket. That can take as long as
the sender likes: think of a TCP socket with SO_LINGER and a peer that does not read.
"""

import socket
import threading
from collections import deque
from contextlib import suppress

MOST_THREADS, MOST_WAITING = 64, 4096


class Closer:
    """A user with sockets to close has a thread, and so only ever waits for their own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[int, deque[socket.socket]] = {}

    @property
    def is_full(self) -> bool:
        with self._lock:
            queues = self._queues.values()
            return len(queues) >= MOST_THREADS or sum(map(len, queues)) >= MOST_WAITING

    def waiting(self, uid: int) -> int:
        return len(self._queues.get(uid, ()))

    def close(self, uid: int, unwanted: socket.socket) -> None:
        with suppress(OSError):
            unwanted.shutdown(socket.SHUT_RDWR)  # the other end hears of it at once
        with self._lock:
            queue = self._queues.setdefault(uid, deque())
            queue.append(unwanted)
            if len(queue) == 1:
                threading.Thread(target=self._work, args=(uid,), name="closer", daemon=True).start()

    def _work(self, uid: int) -> None:
        queue = self._queues[uid]
        while True:
            with suppress(OSError):
                queue[0].close()
            with self._lock:
                queue.popleft()
                if not queue:
                    del self._queues[uid]
                    return
