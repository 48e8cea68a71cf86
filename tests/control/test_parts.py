import random
from itertools import pairwise

import pytest

from dynapower.control.account import Tally, credit_s
from dynapower.control.intake import KernelPatterns
from dynapower.control.phases import PhaseTracker
from dynapower.control.schedule import Schedule
from dynapower.kernels.mix import Kernel, Mix


def references(job_id):
    return [slot for slot in range(2000) if Schedule(job_id).is_reference(slot, 0.1)]


def test_a_jobs_nodes_share_an_irregular_schedule_and_other_jobs_do_not():
    ours = references("42")
    assert ours == references("42")
    assert len(ours) == pytest.approx(200, abs=30)
    assert len({later - earlier for earlier, later in pairwise(ours)}) > 2
    assert len(set(ours) & set(references("43"))) < 100


def test_loss_tracing_and_doubt_all_cost_credit():
    def credit(lost_s=0.0, variance=0.0, probe_s=0.0):
        return credit_s(Tally(1000.0, lost_s, variance, most_lost_s=1000.0), probe_s, 0.05)

    assert credit() == 50
    assert credit(lost_s=20) == credit(probe_s=20) == pytest.approx(29)
    assert credit(variance=25) < credit(variance=1) < 50


def test_noisy_mixes_are_one_phase_and_a_known_one_is_taken_up_again():
    draw, tracker, names = random.Random(0), PhaseTracker(), []
    for tick, letters in enumerate(["abc"] * 100 + ["xyc"] * 100 + ["abc"] * 3):
        usage = {Kernel(letter): (10, 0.06 * draw.uniform(0.55, 1.45)) for letter in letters}
        names += [each.phase.name for each in tracker.add(Mix(tick / 5, (tick + 1) / 5, usage))]
    assert set(names) == {"mix 1", "mix 2"}
    assert names[-1] == "mix 1"


def test_every_spelling_of_nccl_is_a_spinning_kernel():
    names = ["ncclDevKernel_AllReduce", "ncclSymkDevKernel_x", "_Z10ncclKernel", "gemm"]
    mix = Mix(0, 1, {Kernel(name): (1, 1) for name in names})
    assert KernelPatterns(["*nccl*"]).among(mix) == {Kernel(name) for name in names[:3]}
