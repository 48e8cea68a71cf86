import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynapower.kernels.mix import Kernel
from dynapower.models.evidence import Belief, Evidence
from dynapower.models.kernel_fit import KernelFit
from dynapower.models.ladder import Ladder
from dynapower.models.sweep import Measurement, Sweep, fit_sweep
from tests.support.curves import SHAPES

WIDE = Belief(np.zeros(2), np.diag([0.0, 1.0]))


def test_the_best_limit_keeps_the_budget_and_stops_where_energy_rises():
    assert SHAPES["cliff"].response().best(0.05).setting == pytest.approx(450, abs=1)
    assert SHAPES["smooth"].response().best(0.05).slowdown == pytest.approx(0.05, abs=1e-3)
    assert SHAPES["wasteful"].response().best(np.inf).setting == 700


def test_delay_and_host_power_raise_the_best_limit():
    response = SHAPES["smooth"].response()
    energy, edp, ed2p = (response.best(np.inf, each).setting for each in ("energy", "edp", "ed2p"))
    assert energy <= edp < ed2p < 680
    assert response.best(np.inf, host_power_w=2000).setting > energy


@given(st.lists(st.floats(0.1, 100), min_size=2, max_size=12))
def test_a_fitted_sweep_never_slows_down_with_more_power(times_s):
    rows = tuple(Measurement(200 + 25 * i, time_s, 200) for i, time_s in enumerate(times_s))
    points = fit_sweep(Sweep("w", "g", Kernel("w"), rows)).phase.response.points
    slowdowns = [point.slowdown for point in points]
    assert slowdowns == sorted(slowdowns, reverse=True)
    assert slowdowns[-1] == 0


def test_each_kernel_gets_its_own_sensitivity():
    gemm, copy, fit = Kernel("gemm"), Kernel("copy"), KernelFit()
    fit.add({gemm: (100, 1.0), copy: (100, 1.0)}, None)
    fit.add({gemm: (50, 0.5 * 1.18), copy: (50, 0.5 * 1.02)}, clock_stretch=0.2)
    sensitivities = [model.sensitivity for model in fit.models({gemm: 0.5, copy: 0.5}, 500)]
    assert sensitivities == pytest.approx([0.9, 0.1])


def test_drift_is_not_taken_for_slowdown_and_the_interval_is_honest():
    errors = []
    for seed in range(60):
        draw, base = random.Random(seed), 0.0
        evidence = Evidence(2, first_noise=0.03, least_noise=0.004, drift=0.01)
        for second in range(600):
            base += draw.gauss(0.0002, 0.002)  # 12% over the run
            rung = int(second % 30 >= 4)
            evidence.add(rung, base + 0.04 * rung + draw.gauss(0, 0.02), 1.0, second)
        belief = evidence.infer(WIDE)
        errors.append((belief.mean[1] - 0.04) / belief.sd[1])
    assert abs(np.mean(errors)) < 0.5
    assert 0.6 < np.std(errors) < 1.3


@given(st.floats(50, 1200), st.floats(50, 1200), st.booleans())
def test_a_ladder_starts_at_full_power_and_stays_in_range(floor_w, ceiling_w, has_peers):
    limits_w = list(Ladder(floor_w, ceiling_w, has_peers=has_peers).limits_w)
    assert limits_w == sorted(limits_w, reverse=True)
    assert limits_w[0] == ceiling_w
    assert limits_w[-1] >= min(floor_w, ceiling_w)
