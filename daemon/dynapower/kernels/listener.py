"""The socket that probes send to. Users take turns, and each has a share of the loop's time."""

import logging
import select
import socket
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from dynapower.kernels.allowance import Allowance
from dynapower.kernels.closer import Closer
from dynapower.kernels.door import Door
from dynapower.kernels.names import NamePool
from dynapower.kernels.wire import MOST_BYTES, Batch, Decoder, StoodDown, WireError

log = logging.getLogger(__name__)

MOST_CONNECTIONS_PER_USER = 512
# The share of a core for each user's messages, and for accepting everyone's connections. It is
# time that is counted, not bytes, so no kind of message is a bargain.
USER_SHARE, DOOR_SHARE, BURST_S = 0.05, 0.01, 0.25
# In one poll: from each user, and at the door.
MESSAGES_PER_TURN, ACCEPTS_PER_TURN = 8, 8
REVIEW_EVERY_S = 1.0
# How long the door stays shut when there are no descriptors or threads to spare.
SHUT_FOR_S = 0.1

# Plain numbers, since arithmetic on flags is slow.
_PEEK, _HAS_DESCRIPTORS = int(socket.MSG_PEEK), int(socket.MSG_CTRUNC)

# Is given the sender's user id, the connection's number and the message.
Receiver = Callable[[int, int, Batch | StoodDown], None]


class _Connection(NamedTuple):
    client: socket.socket
    number: int
    decoder: Decoder


class _User:
    """Its connections have an epoll of their own, which hands out the ready ones in rotation."""

    def __init__(self, uid: int, now_s: float) -> None:
        self.uid, self.epoll, self.names = uid, select.epoll(), NamePool()
        self.allowance = Allowance(USER_SHARE, BURST_S, now_s)
        self.connections: dict[int, _Connection] = {}


class Listener:
    def __init__(self, path: Path, admits: Callable[[int], bool], receive: Receiver) -> None:
        """`admits` says whether a user has a job here: nobody else may connect, or stay."""
        self._admits, self._receive = admits, receive
        self._closer = Closer()
        self._door = Door(path, self._closer)
        self._door_allowance = Allowance(DOOR_SHARE, BURST_S, time.monotonic())
        self._epoll = select.epoll()
        self._epoll.register(self._door, select.EPOLLIN)
        # These two are by descriptor: of a user's epoll, or of the door.
        self._users: dict[int, _User] = {}
        self._paused_until_s: dict[int, float] = {}
        self._numbers = count()
        self._review_at_s = 0.0
        self.refused = 0

    def poll(self, timeout_s: float) -> bool:
        """Gives each user who has sent something one turn. False if nobody had."""
        if self._paused_until_s:
            timeout_s = self._resume(timeout_s)
        used_s = time.thread_time()
        events = self._epoll.poll(timeout_s)
        now_s = time.monotonic()
        if now_s >= self._review_at_s:
            self._review(now_s)
        for descriptor, _ in events:
            if descriptor == self._door.fileno():
                allowance, until_s = self._door_allowance, self._accept(now_s)
            elif user := self._users.get(descriptor):
                allowance, until_s = user.allowance, None
                for ready, _ in user.epoll.poll(0, MESSAGES_PER_TURN):
                    self._read(user, user.connections[ready])
            else:
                continue
            before_s, used_s = used_s, time.thread_time()
            if until_s := allowance.spend(used_s - before_s, now_s) or until_s:
                # Messages wait in the sender's buffer. When that is full, the probe drops them.
                self._epoll.modify(descriptor, 0)
                self._paused_until_s[descriptor] = until_s
        return bool(events)

    def close(self) -> None:
        for user in self._users.values():
            self._drop_all(user)
            user.epoll.close()
        self._epoll.close()
        self._door.close()

    def _resume(self, timeout_s: float) -> float:
        """Gives the timeout, cut short at the end of the next pause."""
        now_s = time.monotonic()
        for descriptor, until_s in list(self._paused_until_s.items()):
            if until_s <= now_s:
                del self._paused_until_s[descriptor]
                self._epoll.modify(descriptor, select.EPOLLIN)
            else:
                timeout_s = min(timeout_s, until_s - now_s)
        return timeout_s

    def _review(self, now_s: float) -> None:
        self._review_at_s = now_s + REVIEW_EVERY_S
        self._door.review(now_s)
        for descriptor, user in list(self._users.items()):
            if not self._admits(user.uid):
                self._drop_all(user)
            # Not before, or connecting afresh would refill the allowance.
            if not user.connections and user.allowance.is_full(now_s):
                del self._users[descriptor]
                self._paused_until_s.pop(descriptor, None)
                self._epoll.unregister(descriptor)
                user.epoll.close()

    def _accept(self, now_s: float) -> float | None:
        """When to try again, if nothing can be accepted just now."""
        for _ in range(ACCEPTS_PER_TURN):
            if self._closer.is_full:
                return now_s + SHUT_FOR_S
            try:
                client, uid = self._door.accept()
            except BlockingIOError:
                break
            except OSError:
                return now_s + SHUT_FOR_S
            if not self._admit(client, uid, now_s):
                self.refused += 1
                self._closer.close(uid, client)
        return None

    def _admit(self, client: socket.socket, uid: int, now_s: float) -> bool:
        if self._door.is_unwelcome(uid) or not self._admits(uid):
            return False
        user = next((each for each in self._users.values() if each.uid == uid), None)
        try:
            if user is None:
                user = _User(uid, now_s)
                self._epoll.register(user.epoll, select.EPOLLIN)
                self._users[user.epoll.fileno()] = user
            if len(user.connections) >= MOST_CONNECTIONS_PER_USER:
                return False
            user.epoll.register(client, select.EPOLLIN)
        except OSError:
            return False
        connection = _Connection(client, next(self._numbers), Decoder(user.names))
        user.connections[client.fileno()] = connection
        return True

    def _read(self, user: _User, connection: _Connection) -> None:
        try:
            if message := _next_message(connection.client):
                if decoded := connection.decoder.decode(message):
                    self._receive(user.uid, connection.number, decoded)
                return
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        except Exception as error:
            self.refused += 1
            if isinstance(error, WireError):
                log.debug("dropped a probe of user %d: %s", user.uid, error)
            else:
                log.exception("dropped a probe of user %d", user.uid)
        self._drop(user, connection)

    def _drop(self, user: _User, connection: _Connection) -> None:
        del user.connections[connection.client.fileno()]
        user.epoll.unregister(connection.client)
        connection.decoder.close()
        self._closer.close(user.uid, connection.client)

    def _drop_all(self, user: _User) -> None:
        for connection in list(user.connections.values()):
            self._drop(user, connection)


def _next_message(client: socket.socket) -> bytes:
    # To take a message with descriptors would be to close them, in this thread.
    if client.recvmsg(1, 0, _PEEK)[2] & _HAS_DESCRIPTORS:
        raise WireError("a message with descriptors")
    return client.recv(MOST_BYTES + 1)
