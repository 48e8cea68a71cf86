import pytest

from dynapower.kernels.catalog import MOST_KERNELS
from dynapower.kernels.inbox import MOST_WAITING, Inbox
from dynapower.kernels.mix import Kernel, Mix

GEMM = Kernel("gemm")


def mix(end_s, launches=1):
    return Mix(end_s - 1, end_s, {GEMM: (launches, 0.5)})


def test_processes_on_one_gpu_are_added_up():
    inbox = Inbox()
    inbox.add(1, mix(1), True, 1)
    inbox.add(2, mix(2), True, 2)
    assert inbox.take(2) == [mix(1)]
    inbox.add(1, mix(2), True, 2)
    assert inbox.take(2) == [Mix(1, 2, {GEMM: (2, 1.0)})]


def test_a_process_that_has_gone_quiet_is_not_waited_for():
    inbox = Inbox()
    inbox.add(1, mix(1), True, 1)
    inbox.add(2, mix(2), True, 2)
    assert inbox.take(3) == [mix(1), mix(2)]


def test_time_with_lost_records_is_left_out():
    inbox = Inbox()
    for end_s in (1, 2, 3):
        inbox.add(1, mix(end_s), end_s != 2, end_s)
    assert inbox.take(3) == [mix(1), mix(3)]


def test_late_records_join_the_next_mix():
    inbox = Inbox()
    for end_s in (2, 1.5, 3):
        inbox.add(1, mix(end_s), True, 3)
    assert inbox.take(3)[1] == Mix(2, 3, {GEMM: (2, 1.0)})


def test_adding_says_when_a_mix_is_ready():
    inbox = Inbox()
    sent = [(1, 1, True), (2, 2, True), (1, 2, True), (1, 3, False), (2, 3, True)]
    is_ready = [inbox.add(who, mix(end_s), is_whole, end_s) for who, end_s, is_whole in sent]
    assert is_ready == [True, False, True, False, False]
    assert inbox.launches == len(sent)


@pytest.mark.parametrize("used", [(4e9, 0.5), (1, 1.8e10)])
def test_what_no_gpu_could_have_done_is_not_believed(used):
    inbox = Inbox()
    inbox.add(1, Mix(0, 1, {GEMM: used}), True, 1)
    inbox.add(1, mix(2), True, 2)
    assert (inbox.take(2), inbox.launches) == ([mix(2)], 1)


def test_mixes_do_not_pile_up_behind_a_gpu_that_hangs():
    inbox = Inbox()
    for end_s in range(1, 200):
        inbox.add(1, mix(end_s), True, end_s)
    assert len(inbox.take(200)) == MOST_WAITING


def test_a_flood_of_tiny_batches_stays_small():
    inbox = Inbox()
    for number in range(300):
        usage = {Kernel("k", number, size): (1, 1e-6) for size in range(100)}
        inbox.add(1, Mix(0, 1 + number * 1e-6, usage), True, 1)
    inbox.add(1, mix(2), True, 2)
    assert sum(len(each.usage) for each in inbox.take(2)) <= MOST_KERNELS
