"""Accepts connections, and has the kernel keep out a user who makes too many.

The backlog is shared, and whose a connection is only shows once it is accepted. So refusing a
flood would still cost our time and other users' places. An ACL on the socket's file costs neither.
"""

import logging
import os
import socket
import struct
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from dynapower.kernels.closer import Closer
from dynapower.sockets import listen_unix, peer_of

log = logging.getLogger(__name__)

BACKLOG = 1024
# A user who connects this often in one window is barred for the rest of it.
MOST_KNOCKS, WINDOW_S = 1024, 10.0
# So is one with this many sockets that will not close, for as long as that lasts.
MOST_UNCLOSED = 640
MOST_BARRED = 256

# From linux/posix_acl_xattr.h.
_ACL, _ACL_HEADER, _ACL_ENTRY = "system.posix_acl_access", struct.pack("<I", 2), "<HHI"
_OWNER, _USER, _GROUP, _MASK, _OTHER, _NO_ID, _READ_WRITE = 1, 2, 4, 16, 32, 0xFFFFFFFF, 6


class Door:
    def __init__(self, path: Path, closer: Closer) -> None:
        self._path, self._closer = path, closer
        self._server = listen_unix(path, socket.SOCK_SEQPACKET)
        self._server.listen(BACKLOG)
        self._knocks: Counter[int] = Counter()
        self._barred: set[int] = set()
        self._window_ends_s = 0.0

    def fileno(self) -> int:
        return self._server.fileno()

    def accept(self) -> tuple[socket.socket, int]:
        """The connection, and its user."""
        client, _ = self._server.accept()
        client.setblocking(False)
        uid = peer_of(client).uid
        self._knocks[uid] += 1
        if self.is_unwelcome(uid) and uid not in self._barred and len(self._barred) < MOST_BARRED:
            log.warning("user %d floods the probe socket, and is barred for a while", uid)
            self._bar(self._barred | {uid})
        return client, uid

    def is_unwelcome(self, uid: int) -> bool:
        return self._knocks[uid] > MOST_KNOCKS or self._closer.waiting(uid) >= MOST_UNCLOSED

    def review(self, now_s: float) -> None:
        if now_s >= self._window_ends_s:
            self._window_ends_s = now_s + WINDOW_S
            self._knocks.clear()
            self._bar(set(filter(self.is_unwelcome, self._barred)))

    def close(self) -> None:
        self._closer.close(os.geteuid(), self._server)

    def _bar(self, uids: set[int]) -> None:
        if uids != self._barred:
            self._barred = uids
            try:
                os.setxattr(self._path, _ACL, _open_to_all_but(uids), follow_symlinks=False)
            except OSError as error:
                log.warning("cannot set an ACL on %s: %s", self._path, error)


def _open_to_all_but(uids: Collection[int]) -> bytes:
    entries = [(tag, _READ_WRITE, _NO_ID) for tag in (_OWNER, _GROUP, _MASK, _OTHER)]
    entries[1:1] = [(_USER, 0, uid) for uid in sorted(uids)]
    return _ACL_HEADER + b"".join(struct.pack(_ACL_ENTRY, *entry) for entry in entries)
