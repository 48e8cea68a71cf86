"""Unix sockets that anyone may reach, and who is on the other end."""

import socket
import struct
from pathlib import Path
from typing import NamedTuple

from dynapower.errors import DynaPowerError, cure_for_writing

_CREDENTIALS = struct.Struct("=iII")


class Peer(NamedTuple):
    """As the kernel vouches for it."""

    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(raw))


def listen_unix(path: Path, kind: socket.SocketKind) -> socket.socket:
    server = socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK)
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        if path.is_socket():
            with socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK) as knock:
                if knock.connect_ex(str(path)) == 0:
                    raise DynaPowerError(f"another daemon is listening on {path}. Stop it first")
            path.unlink()
        server.bind(str(path))
        path.chmod(0o666)
        server.listen(128)
    except OSError as error:
        server.close()
        usual = "Run as root, or set daemon.socket to a short path that you can write"
        cure = cure_for_writing(error, usual)
        raise DynaPowerError(f"cannot listen on {path}: {error}. {cure}") from error
    return server
