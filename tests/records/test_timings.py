from functools import partial
from pathlib import Path

import pytest

from dynapower.control.governor import Conditions
from dynapower.control.planner import Goal
from dynapower.errors import DynaPowerError
from dynapower.records.timings import (
    LONGEST_SETTLE_S,
    SHORTEST_SETTLE_S,
    TIMINGS_FILE,
    Timing,
    save_timing,
    settle_s,
)
from dynapower.sim import replay, trial
from dynapower.sim.machine import Device
from dynapower.sim.scenarios import SCENARIOS
from dynapower.sim.score import is_over_budget
from tests.support.curves import SHAPES

FIRST_FORMAT = (Path(__file__).parent / "formats/timings-1.json").read_text()


def timing(clock_s):
    return Timing(0.01, clock_s, 1.0, 6, 0)


def test_each_model_keeps_its_own_figure_with_a_margin_and_bounds(tmp_path, caplog):
    assert settle_s(tmp_path / "none", "Modelled") is None
    (tmp_path / TIMINGS_FILE).write_text(FIRST_FORMAT)
    for name, clock_s in (("quick", 0.0), ("slow", 60.0), ("no clock", None)):
        save_timing(tmp_path, name, timing(clock_s))
    figures = [settle_s(tmp_path, n) for n in ("Modelled", "quick", "slow", "no clock", "other")]
    assert figures == [pytest.approx(0.8), SHORTEST_SETTLE_S, LONGEST_SETTLE_S, 1.7, None]
    assert not caplog.records


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 100_000,
        "\udcff",
        FIRST_FORMAT.replace("dynapower-timings", "other"),
        *(FIRST_FORMAT.replace("0.4", bad) for bad in ("NaN", "-1", '"1"', "1e999", "9" * 400)),
        FIRST_FORMAT.replace("0.02", "null"),
    ],
    ids=lambda text: str(len(text)),
)
def test_a_damaged_file_gives_nothing_and_is_set_aside_by_the_next_save(tmp_path, caplog, text):
    raw = text.encode(errors="surrogateescape")
    (tmp_path / f"{TIMINGS_FILE}.damaged-1").write_text("earlier")
    (tmp_path / TIMINGS_FILE).write_bytes(raw)
    assert settle_s(tmp_path, "Modelled") is None and TIMINGS_FILE in caplog.text
    save_timing(tmp_path, "Modelled", timing(1.0))
    assert settle_s(tmp_path, "Modelled") == 1.7
    assert [path.read_bytes() for path in sorted(tmp_path.glob("*.damaged-*"))] == [b"earlier", raw]


def test_a_newer_file_is_neither_used_nor_touched(tmp_path, caplog):
    newer = FIRST_FORMAT.replace('"version": 1', '"version": 2')
    (tmp_path / TIMINGS_FILE).write_text(newer)
    assert settle_s(tmp_path, "Modelled") is None and "newer DynaPower" in caplog.text
    with pytest.raises(DynaPowerError, match="newer DynaPower"):
        save_timing(tmp_path, "Modelled", timing(1.0))
    assert (tmp_path / TIMINGS_FILE).read_text() == newer


@pytest.mark.parametrize("bound_s", [SHORTEST_SETTLE_S, LONGEST_SETTLE_S])
def test_the_governor_keeps_its_budget_and_saves_at_either_bound(monkeypatch, bound_s):
    for module in (replay, trial):
        monkeypatch.setattr(module, "Device", partial(Device, delay_s=(bound_s, bound_s)))
        monkeypatch.setattr(module, "Conditions", partial(Conditions, settle_s=bound_s))
    for name in ("smooth", "cliff"):
        job = replay.CurveJob([SHAPES[name]], 600, 600)
        (outcome,) = replay.replay(job, Goal(0.05), "governor", seed=0, runs=1)
        assert not is_over_budget(outcome.elapsed_s, 600, 0.05) and outcome.saving > 0.03
    for name in ("turns-steep", "no-probe"):
        assert not trial.run_trial(name, SCENARIOS[name], Goal(0.05), 600, seed=0).is_over_budget
