import array
import os
import socket
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from dynapower.kernels import door
from dynapower.kernels import listener as listener_module
from dynapower.kernels.listener import MESSAGES_PER_TURN, Listener
from dynapower.kernels.wire import Batch, Encoder
from tests.support.needs import need_root
from tests.support.waiting import wait_for

BATCH = Batch("GPU-00112233-4455-6677-8899-aabbccddeeff", 1.0, 2.0, {})
(MESSAGE,) = Encoder().encode(BATCH)
US, OTHER_USER = os.getuid(), 65534


@contextmanager
def acting_as(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(US)


class Daemon:
    def __init__(self, path, stack):
        self.path, self._stack = path, stack
        self.with_jobs, self.received = {US, OTHER_USER}, []
        self.listener = Listener(path, lambda uid: uid in self.with_jobs, self.receive)
        stack.callback(self.listener.close)

    def receive(self, *got):
        self.received.append(got)

    def connect(self, *messages, uid=US):
        kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
        probe = self._stack.enter_context(socket.socket(socket.AF_UNIX, kind))
        with acting_as(uid):
            probe.connect(str(self.path))
        for message in messages:
            probe.send(message)
        return probe

    def poll(self, times=5):
        for _ in range(times):
            self.listener.poll(0)

    def poll_until(self, condition):
        wait_for(lambda: self.poll(20) or condition())


@pytest.fixture
def daemon(folder):
    with ExitStack() as stack:
        yield Daemon(folder / "probe", stack)


def is_cut_off(probe):
    try:
        return probe.recv(1) == b""
    except OSError as error:
        return isinstance(error, ConnectionError)


def test_the_kernel_says_whose_batch_it_is(daemon):
    daemon.connect(MESSAGE).close()
    assert [daemon.listener.poll(0) for _ in range(4)] == [True, True, True, False]
    assert (daemon.received, daemon.listener.refused) == ([(US, 0, BATCH)], 0)


@pytest.mark.parametrize(("messages", "has_job"), [([MESSAGE], False), ([b"junk", MESSAGE], True)])
def test_strangers_and_junk_are_cut_off(daemon, messages, has_job):
    daemon.with_jobs = {US} if has_job else set()
    probe = daemon.connect(*messages)
    daemon.poll()
    assert (daemon.received, daemon.listener.refused, is_cut_off(probe)) == ([], 1, True)


def test_a_fault_in_taking_a_batch_costs_only_its_connection(folder):
    with ExitStack() as stack:
        daemon = Daemon(folder / "probe", stack)
        daemon.received = None
        probe = daemon.connect(MESSAGE)
        daemon.poll()
        daemon.received = []
        daemon.connect(MESSAGE)
        daemon.poll()
        assert is_cut_off(probe)
        assert daemon.received == [(US, 1, BATCH)]


def test_connections_go_when_the_users_last_job_ends(daemon, monkeypatch):
    monkeypatch.setattr(listener_module, "REVIEW_EVERY_S", 0)
    probe = daemon.connect(MESSAGE)
    daemon.poll()
    assert not is_cut_off(probe)
    daemon.with_jobs.clear()
    daemon.poll()
    assert is_cut_off(probe)


def test_every_rank_of_a_wide_job_is_heard(daemon):
    probes = [daemon.connect(MESSAGE) for _ in range(256)]
    daemon.poll_until(lambda: len(daemon.received) == len(probes))
    assert not any(map(is_cut_off, probes))


def test_a_users_connections_are_bounded(daemon, monkeypatch):
    monkeypatch.setattr(listener_module, "MOST_CONNECTIONS_PER_USER", 2)
    probes = [daemon.connect() for _ in range(3)]
    daemon.poll()
    assert list(map(is_cut_off, probes)) == [False, False, True]


def test_a_users_connections_take_turns(daemon):
    probes = [daemon.connect() for _ in range(3 * MESSAGES_PER_TURN)]
    daemon.poll()
    for probe in probes * 10:
        probe.send(MESSAGE)
    daemon.poll(times=3)
    senders = [sender for _, sender, _ in daemon.received]
    assert len(set(senders)) == len(senders) == 3 * MESSAGES_PER_TURN


def test_a_busy_user_does_not_keep_another_waiting(daemon):
    need_root()
    quiet = daemon.connect(uid=OTHER_USER)
    busy = [daemon.connect() for _ in range(40)]
    daemon.poll(times=10)
    for probe in [*busy, quiet]:
        probe.send(MESSAGE)
    daemon.poll(times=1)
    assert sorted(uid for uid, *_ in daemon.received) == [US] * MESSAGES_PER_TURN + [OTHER_USER]


def test_a_user_past_their_share_waits_alone_and_cannot_reconnect_for_more(daemon, monkeypatch):
    need_root()
    monkeypatch.setattr(listener_module, "REVIEW_EVERY_S", 0)
    monkeypatch.setattr(listener_module, "BURST_S", 0)
    monkeypatch.setattr(listener_module, "USER_SHARE", 1e-6)
    daemon.connect(b"junk")
    daemon.poll()
    waiting = daemon.connect(MESSAGE)
    daemon.connect(MESSAGE, uid=OTHER_USER)
    daemon.poll()
    assert daemon.received == [(OTHER_USER, 2, BATCH)]
    assert not is_cut_off(waiting)


def test_messages_that_had_to_wait_are_not_lost(daemon, monkeypatch):
    monkeypatch.setattr(listener_module, "BURST_S", 0)
    monkeypatch.setattr(listener_module, "USER_SHARE", 0.5)
    daemon.connect(*[MESSAGE] * 5)
    daemon.poll_until(lambda: len(daemon.received) == 5)
    assert daemon.listener.refused == 0


def test_a_user_who_keeps_connecting_is_kept_out_of_the_backlog_for_a_while(daemon, monkeypatch):
    need_root()
    monkeypatch.setattr(door, "MOST_KNOCKS", 3)
    monkeypatch.setattr(listener_module, "REVIEW_EVERY_S", 0)
    for _ in range(4):
        daemon.connect(uid=OTHER_USER).close()
    daemon.poll()
    with pytest.raises(PermissionError):
        daemon.connect(uid=OTHER_USER)
    daemon.connect(uid=OTHER_USER - 1)
    later_s = listener_module.time.monotonic() + door.WINDOW_S
    monkeypatch.setattr(listener_module.time, "monotonic", lambda: later_s)
    daemon.poll()
    daemon.connect(MESSAGE, uid=OTHER_USER)
    daemon.poll()
    assert [uid for uid, *_ in daemon.received] == [OTHER_USER]


@pytest.mark.parametrize(
    ("before", "carrier", "has_job"),
    [([], MESSAGE, True), ([], b"", True), ([b"junk"], MESSAGE, True), ([], MESSAGE, False)],
)
def test_a_descriptor_that_will_not_close_does_not_hold_up_the_loop(
    daemon, before, carrier, has_job
):
    daemon.with_jobs = {US} if has_job else set()
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        with socket.create_connection(deaf.getsockname()) as stuck:
            stuck.setblocking(False)
            with suppress(BlockingIOError):
                while stuck.send(bytes(1 << 20)):
                    pass
            stuck.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [stuck.fileno()]))
            probe = daemon.connect(*before)
            probe.sendmsg([carrier], [rights])
        loop = threading.Thread(target=daemon.poll)
        loop.start()
        loop.join(20)
        assert not loop.is_alive()
        assert (daemon.received, daemon.listener.refused, is_cut_off(probe)) == ([], 1, True)
        daemon.with_jobs = {US}
        daemon.connect(MESSAGE)
        daemon.poll_until(lambda: daemon.received)
