"""The socket that probes send to."""

import logging
import selectors
import socket
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from dynapower.kernels.wire import MOST_BYTES, Batch, Decoder, StoodDown, WireError
from dynapower.sockets import listen_unix, peer_of

log = logging.getLogger(__name__)

MOST_CONNECTIONS_PER_USER = 64
# Each user's allowance, which refills each second. A message costs at least `LEAST_COST`.
BYTES_PER_SECOND, LEAST_COST = 4_000_000, 2000

# Is given the sender's user id, the connection's number and the message.
Receiver = Callable[[int, int, Batch | StoodDown], None]


@dataclass
class _Connection:
    uid: int
    number: int
    decoder: Decoder = field(default_factory=Decoder)


class Listener:
    def __init__(self, path: Path, admits: Callable[[int], bool], receive: Receiver) -> None:
        """`admits` says whether a user has a job here: nobody else may connect."""
        self._admits, self._receive = admits, receive
        self._server = listen_unix(path, socket.SOCK_SEQPACKET)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)
        self._numbers = count()
        self._open: Counter[int] = Counter()
        self._spent: Counter[int] = Counter()
        self._refill_at_s = 0.0
        self.refused = 0

    def poll(self, timeout_s: float) -> None:
        events = self._selector.select(timeout_s)
        if (now_s := time.monotonic()) >= self._refill_at_s:
            self._spent.clear()
            self._refill_at_s = now_s + 1
        for key, _ in events:
            if key.data is None:
                self._accept()
            else:
                assert isinstance(key.fileobj, socket.socket)
                self._read(key.fileobj, key.data)

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()
        self._selector.close()

    def _accept(self) -> None:
        try:
            client, _ = self._server.accept()
        except OSError:
            time.sleep(0.01)  # out of descriptors, most likely: do not spin
            return
        uid = peer_of(client).uid
        is_welcome = self._admits(uid) and self._open[uid] < MOST_CONNECTIONS_PER_USER
        if is_welcome and self._charge(uid, 0):
            client.setblocking(False)
            self._open[uid] += 1
            connection = _Connection(uid, next(self._numbers))
            self._selector.register(client, selectors.EVENT_READ, connection)
        else:
            self.refused += 1
            client.close()

    def _read(self, client: socket.socket, connection: _Connection) -> None:
        try:
            message = client.recv(MOST_BYTES + 1)
            if not message:
                raise ConnectionResetError
            if not self._charge(connection.uid, len(message)):
                raise WireError("too many messages")
            decoded = connection.decoder.decode(message)
        except BlockingIOError:
            return
        except (OSError, WireError) as error:
            if isinstance(error, WireError):
                self.refused += 1
                log.debug("dropped a probe of user %d: %s", connection.uid, error)
            self._selector.unregister(client)
            self._open[connection.uid] -= 1
            client.close()
            return
        if decoded:
            self._receive(connection.uid, connection.number, decoded)

    def _charge(self, uid: int, size: int) -> bool:
        self._spent[uid] += max(size, LEAST_COST)
        return self._spent[uid] <= BYTES_PER_SECOND
