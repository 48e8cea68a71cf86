import pytest

from dynapower.gpu.interface import Reading
from dynapower.node.meter import Meter


def metered(readings):
    meter = Meter()
    for second, (power_w, counter_j) in enumerate(readings):
        meter.add(second, Reading(power_w, counter_j))
    return meter.energy_j


@pytest.mark.parametrize(
    ("readings", "energy_j"),
    [
        pytest.param([(100, 0), (100, 100), (100, 250), (100, 400)], 400, id="the counter leads"),
        pytest.param([(100, None)] * 4, 300, id="no counter"),
        pytest.param([(100, 7)] * 4, 300, id="a stuck counter"),
        pytest.param([(100, 900), (100, 1000), (100, 5), (100, 105)], 300, id="a driver reload"),
        pytest.param([(None, None)] * 4, None, id="no readings"),
    ],
)
def test_energy(readings, energy_j):
    assert metered(readings) == energy_j
