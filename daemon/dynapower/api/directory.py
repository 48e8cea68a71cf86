"""Asks the directory service who a user is, without letting it hold anything else up."""

import asyncio
import ctypes
import grp
import pwd
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from dynapower.api.access import Caller, Role
from dynapower.policy.schema import Daemon
from dynapower.sockets import Peer
from dynapower.text import printable

REMEMBER_S = 10.0
MOST_USERS, MOST_LOOKUPS = 1024, 32


class Identity(NamedTuple):
    name: str | None
    # Of the groups that the configuration names.
    groups: frozenset[str]


class _Lookup(NamedTuple):
    began_s: float
    answer: Future[Identity]


class Directory:
    """For one event loop. A user has one lookup at a time, in a thread that may hang for good."""

    def __init__(self) -> None:
        self._lookups: dict[tuple[int, int, tuple[str, ...]], _Lookup] = {}

    async def caller(self, peer: Peer, daemon: Daemon, patience_s: float) -> Caller | None:
        """None if there is no answer by `patience_s` after the lookup began."""
        lookup = self._lookup(peer, daemon.groups)
        if lookup is None:
            return None
        left_s = lookup.began_s + patience_s - time.monotonic()
        if left_s > 0 and not lookup.answer.done():
            await asyncio.wait([asyncio.wrap_future(lookup.answer)], timeout=left_s)
        if not lookup.answer.done():
            return None
        name, groups = lookup.answer.result()
        granted = {
            Role.VIEWER: daemon.viewer_groups,
            Role.OPERATOR: daemon.operator_groups,
            Role.ADMIN: daemon.admin_groups,
        }
        role = max((role for role in granted if groups & {*granted[role]}), default=Role.NONE)
        who = f"{printable(name)} (uid {peer.uid})" if name else f"uid {peer.uid}"
        return Caller(role, who, peer, name or str(peer.uid), daemon.run_group in groups)

    def _lookup(self, peer: Peer, names: tuple[str, ...]) -> _Lookup | None:
        key, now_s = (peer.uid, peer.gid, names), time.monotonic()
        known = self._lookups.get(key)
        if known and (now_s < known.began_s + REMEMBER_S or not known.answer.done()):
            return known
        waiting = {key: each for key, each in self._lookups.items() if not each.answer.done()}
        if len(waiting) >= MOST_LOOKUPS:
            return None
        if len(self._lookups) >= MOST_USERS:
            self._lookups = waiting
        lookup = _Lookup(now_s, Future())
        thread = threading.Thread(
            target=lambda: lookup.answer.set_result(identify(*key)), name="directory", daemon=True
        )
        try:
            thread.start()
        except RuntimeError:  # out of threads, for now
            return None
        self._lookups[key] = lookup
        return lookup


def identify(uid: int, gid: int, names: tuple[str, ...]) -> Identity:
    name, gids, groups = None, {gid}, set()
    with suppress(KeyError, OSError):
        user = pwd.getpwuid(uid)
        name = user.pw_name
        gids |= _group_list(name, user.pw_gid) if names else set()
    for group in names:
        with suppress(KeyError, ValueError, OSError):
            if grp.getgrnam(group).gr_gid in gids:
                groups.add(group)
    return Identity(name, frozenset(groups))


def _group_list(name: str, gid: int) -> set[int]:
    """`os.getgrouplist` holds the interpreter's lock while it waits, and stops every thread."""
    count = ctypes.c_int(65536)  # the kernel's limit
    gids = (ctypes.c_uint * count.value)()
    raw_name = name.encode(errors="surrogateescape")
    ctypes.CDLL(None).getgrouplist(raw_name, ctypes.c_uint(gid), gids, ctypes.byref(count))
    return set(gids[: count.value])
