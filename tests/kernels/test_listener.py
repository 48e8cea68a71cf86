import os
import socket

import pytest

from dynapower.kernels import listener as listener_module
from dynapower.kernels.listener import Listener
from dynapower.kernels.wire import Batch, Encoder

BATCH = Batch("GPU-00112233-4455-6677-8899-aabbccddeeff", 1.0, 2.0, {})
(MESSAGE,) = Encoder().encode(BATCH)


def exchange(folder, messages, has_job=True):
    received = []
    listener = Listener(folder / "probe", lambda _: has_job, lambda *got: received.append(got))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        probe.connect(str(folder / "probe"))
        for message in messages:
            probe.send(message)
        for _ in range(len(messages) + 1):
            listener.poll(0)
    listener.close()
    return received, listener.refused


def test_the_kernel_says_whose_batch_it_is(folder):
    assert exchange(folder, [MESSAGE]) == ([(os.getuid(), 0, BATCH)], 0)


@pytest.mark.parametrize(("messages", "has_job"), [([MESSAGE], False), ([b"junk", MESSAGE], True)])
def test_strangers_and_junk_are_cut_off(folder, messages, has_job):
    assert exchange(folder, messages, has_job) == ([], 1)


def test_a_user_past_the_rate_is_cut_off(folder, monkeypatch):
    monkeypatch.setattr(listener_module, "BYTES_PER_SECOND", 3 * listener_module.LEAST_COST)
    received, refused = exchange(folder, [MESSAGE] * 20)
    assert len(received) < 10
    assert refused == 1
