import json
from itertools import pairwise

import numpy as np
import pytest

from tests.support.curves import SHAPES
from tests.support.needs import need_data


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


def simulate(dynapower, options):
    return lines(dynapower(f"simulate --curves curves.csv --json {options}"))


@pytest.mark.parametrize("options", ["--runs 2", "--phases smooth,cliff --phase-work 45s"])
def test_anyone_can_recompute_the_result_from_the_timeline(dynapower, options):
    jobs = simulate(dynapower, f"--work 3min {options}")
    assert jobs
    for job in jobs:
        work_s = energy_j = unmanaged_j = 0
        for (start_s, limit_w, name), (end_s, *_) in pairwise(
            [*job["timeline"], [job["elapsed_s"]]]
        ):
            limits_w, times, powers_w, _ = zip(*SHAPES[name].measurements, strict=True)
            done_s = (end_s - start_s) * times[-1] / np.interp(limit_w, limits_w, times)
            work_s += done_s
            unmanaged_j += done_s * powers_w[-1]
            energy_j += (end_s - start_s) * np.interp(limit_w, limits_w, powers_w)
        assert work_s == pytest.approx(180)
        assert job["energy_j"] == pytest.approx(energy_j)
        assert job["saving"] == pytest.approx(1 - energy_j / unmanaged_j, abs=1e-6)
        assert job["slowdown"] == pytest.approx(job["elapsed_s"] / 180 - 1)


def test_the_seed_decides_the_result(dynapower):
    first, again, other = (simulate(dynapower, f"--work 60s --seed {seed}") for seed in (1, 1, 2))
    assert first == again != other
    assert simulate(dynapower, "--work 60s --seed 1 --workload gentle") == [first[1]]


@pytest.mark.parametrize(
    ("controller", "workload", "last_limit_w"),
    [
        ("static:400", "smooth", pytest.approx(400)),
        ("oracle", "cliff", pytest.approx(450, abs=1)),
        ("zeus", "cliff", pytest.approx(450)),
    ],
)
def test_baselines_settle_where_their_method_leads(dynapower, controller, workload, last_limit_w):
    (job,) = simulate(dynapower, f"--work 10min --controller {controller} --workload {workload}")
    assert job["timeline"][-1][1] == last_limit_w
    assert job["reported_saving"] is None


def test_plain_output_says_what_it_is(dynapower):
    output = dynapower("simulate --curves curves.csv --work 30s --controller zeus")
    assert "Simulated, not measured on a GPU. Controller: zeus (a reimplementation)" in output
    assert "99th-percentile latency" in dynapower("simulate --scenario server --work 30s")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--curves missing.csv", "cannot read missing.csv"),
        ("--curves curves.csv --max-slowdown 5", "--max-slowdown: '5' is ambiguous"),
        ("--curves curves.csv --work 0s", "--work must be from"),
        ("--curves curves.csv --workload smoth", "Did you mean 'smooth'"),
        ("--curves curves.csv --phases smooth", "two or more"),
        ("--curves curves.csv --controller magic", "Choose from"),
        ("--scenario nonesuch", "Choose from"),
        ("--timeline curves.csv", "needs the columns"),
        ("", "give either"),
    ],
)
def test_bad_options_are_named(dynapower, options, complaint):
    assert complaint in dynapower(f"simulate {options}", fails=True)


def test_on_measured_curves_short_jobs_save_most_of_what_hindsight_would(dynapower):
    command = f"simulate --curves {need_data('curves/curves.csv')} --work 10min --json"
    jobs, oracle = (lines(dynapower(f"{command} --controller {c}")) for c in ("governor", "oracle"))
    assert sum(job["saving"] for job in jobs) >= 0.78 * sum(job["saving"] for job in oracle)
    assert max(job["elapsed_s"] for job in jobs) <= 600 * 1.05 + 3
    assert min(job["saving"] for job in jobs) >= -0.02
