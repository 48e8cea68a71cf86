"""No series of batches may raise in the governor, or make it hold more and more."""

import gc
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dynapower.control.phases import MOST_PHASES, Phase
from dynapower.control.rhythm import MOST_MIXES
from dynapower.kernels.packed import PackedUsage
from tests.support.hostile import CEILING_W, STRETCH_BYTES, Victim, play

pytestmark = pytest.mark.filterwarnings("error")

STRETCHES = st.binary(min_size=STRETCH_BYTES, max_size=STRETCH_BYTES)
HONEST = bytes([6]) + bytes(STRETCH_BYTES - 1)


def test_the_scripts_reach_a_governor_that_steers():
    assert play(HONEST * 3) < CEILING_W


@settings(max_examples=60)
@given(st.lists(st.just(HONEST) | STRETCHES, min_size=3, max_size=12), st.binary(max_size=1))
def test_any_batches_give_limits_in_range_and_finite_figures(stretches, with_peers):
    assert play(b"".join(stretches) + with_peers) <= CEILING_W


def alive(kind):
    gc.collect()
    return sum(type(each) is kind for each in gc.get_objects())


def never_ends_an_iteration(tick):
    """It shows a rhythm, and then its marker stops while its phase is entered again and again."""
    marker = [(100, 1, 1, 1, 10**8)] * (tick < 50 and tick % 5 == 0)
    return [(10, 1, 1, 9, 10**8), *marker]


def keeps_changing(tick):
    return [(10, 1 + tick // 50, 1, 9, 10**8), (11 + tick // 50, 1, 1, 9, 10**8)]


def is_all_noise(tick):
    draw = random.Random(tick)
    return [(draw.randrange(256), draw.getrandbits(32), 1, 1, 10**7) for _ in range(8)]


@pytest.mark.parametrize("rows_at", [never_ends_an_iteration, keeps_changing, is_all_noise])
def test_what_a_governor_holds_is_bounded(rows_at):
    usages, phases, victim = alive(PackedUsage), alive(Phase), Victim()
    for tick in range(2000):
        victim.send(0, victim.batch(rows_at(tick)))
        victim.tick()
    assert alive(PackedUsage) - usages < MOST_MIXES + 3 * MOST_PHASES
    assert alive(Phase) - phases <= MOST_PHASES + 3
