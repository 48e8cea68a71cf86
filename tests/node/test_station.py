import pytest

from dynapower.gpu.interface import GpuError
from dynapower.kernels.mix import Kernel, Mix
from dynapower.node.orders import Orders
from dynapower.node.station import Station
from dynapower.node.steering import Terms
from dynapower.policy.schema import Global, Policy
from dynapower.records.folder import Records
from tests.support.fake_gpu import FakeGpu, HandClock


class Bench:
    def __init__(self, records):
        self.gpu, self.clock = FakeGpu(), HandClock()
        self.station = Station(self.gpu, records, self.clock, Orders(self.clock, records.audit))

    def admit(self, job_id="1", site=None, **policy):
        policy = Policy.model_validate({"name": "test", **policy})
        site = Global.model_validate(site or {})
        self.station.admit(Terms(job_id, 0, policy, site, self.clock.now_s))

    def run(self, seconds, kernel=None):
        for _ in range(round(seconds / 0.2)):
            now_s = self.clock.now_s = self.clock.now_s + 0.2
            if kernel:
                mix = Mix(now_s - 0.2, now_s, {Kernel(kernel, 1, 1): (100, 0.2)})
                self.station.tenancies[0].inbox.add(0, mix, True, now_s)
            self.station.tick()

    @property
    def decision(self):
        return self.station.status.decision


@pytest.fixture
def bench():
    with Records(None) as records:
        yield Bench(records)


@pytest.mark.parametrize(
    ("asked", "site", "limit_w", "why"),
    [
        ("300W", {}, 300, "asks for 300 W."),
        ("50%", {}, 350, "asks for 350 W (50% of 700 W)."),
        ("650W", {}, 600, "above the limit found"),
        ("550W", {"max_power_limit": "500W"}, 500, "above the site's max_power_limit"),
        ("100W", {}, 200, "below the lowest limit"),
        ("250W", {"min_power_limit": "280W"}, 280, "below the lowest limit"),
        ("250W", {"min_power_limit": "650W"}, 600, "below the lowest limit"),
    ],
)
def test_the_lowest_ceiling_wins_and_says_so(bench, asked, site, limit_w, why):
    bench.admit(site=site, power_limit=asked)
    assert bench.gpu.limit_w == limit_w
    assert why in bench.decision.reason
    bench.station.release("1")
    assert (bench.gpu.limit_w, bench.decision.cause) == (600, "idle")


def test_an_unknown_kernel_starts_unslowed(bench):
    bench.admit(max_slowdown="10%")
    bench.run(1.6, "never_seen")
    assert bench.gpu.limit_w == 600


def test_a_shared_gpu_is_only_observed(bench):
    bench.admit("1", power_limit="300W")
    bench.admit("2", power_limit="400W")
    assert (bench.gpu.limit_w, bench.decision.cause) == (600, "observed")


def test_a_gpu_under_mig_is_only_observed(bench):
    bench.gpu.change(is_mig=True)
    bench.admit(power_limit="300W")
    assert (bench.gpu.limit_w, bench.decision.cause) == (600, "observed")


def test_it_yields_to_whoever_else_sets_the_limit(bench):
    bench.admit(power_limit="300W")
    bench.gpu.change(limit_w=450)
    bench.run(1)
    assert "someone else" in bench.station.release("1").stay.stand_down
    assert bench.gpu.limit_w == 450


def test_a_limit_that_cannot_be_read_is_put_back(bench):
    bench.admit(power_limit="300W")
    bench.gpu.change(limit_w=None)
    bench.run(0.2)
    assert (bench.gpu.limit_w, bench.decision.cause) == (600, "fault")


def test_a_short_gap_in_readings_is_ridden_out_and_a_long_one_ends_steering(bench):
    bench.admit(power_limit="300W")
    bench.gpu.failures["read"] = GpuError("no answer")
    bench.run(1)
    assert bench.gpu.limit_w == 300
    bench.run(4)
    assert (bench.gpu.limit_w, bench.decision.cause) == (600, "fault")


def test_a_bug_in_the_controller_puts_the_gpu_back(bench):
    bench.admit(power_limit="300W")
    bench.station.tenancies[0].controller.step = lambda seen: 1 / 0
    bench.run(0.2)
    assert (bench.gpu.limit_w, bench.decision.cause) == (600, "fault")


def test_a_bug_in_the_thermal_guard_does_not_keep_the_gpu_from_being_put_back(bench, monkeypatch):
    bench.admit(power_limit="300W", max_temperature="80C")
    monkeypatch.setattr("dynapower.control.thermal.ThermalGuard.see", lambda *_: 1 / 0)
    bench.run(1)
    bench.station.release("1")
    assert bench.gpu.limit_w == 600


def test_a_reset_while_the_gpu_fails_outlasts_its_recovery(bench):
    bench.admit(power_limit="300W")
    bench.gpu.failures["read"] = GpuError("no answer")
    bench.run(5)
    bench.station.stand_down("yielded", "Reset.")
    bench.gpu.failures.clear()
    bench.run(1)
    assert (bench.gpu.limit_w, bench.decision.cause) == (600, "yielded")


def test_new_terms_do_not_undo_a_reset(bench):
    bench.admit(mode="observe")
    bench.station.stand_down("yielded", "Reset.")
    bench.admit(power_limit="300W")
    assert bench.gpu.limit_w == 600


def test_a_policys_phases_follow_its_kernels(bench):
    phases = [
        {"name": "setup", "power_limit": "240W"},
        {"name": "loop", "kernels": ["*nbnx[nm]*"], "power_limit": "500W"},
    ]
    bench.admit(phases=phases)
    bench.run(2, "read_input")
    assert (bench.gpu.limit_w, bench.decision.phase) == (240, "setup")
    bench.run(1, "_Z12nbnxn_kernel")
    assert (bench.gpu.limit_w, bench.decision.phase) == (500, "loop")
    bench.run(7, "write_output")
    assert (bench.gpu.limit_w, bench.decision.phase) == (600, None)
