import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynapower.policy.asks import asked_in, read_asks
from dynapower.policy.units import Limit, UnitError


@pytest.mark.parametrize(
    ("comment", "typed"),
    [
        ("dynapower:eco,max_slowdown=3%", {"policy": "eco", "max_slowdown": "3%"}),
        ("dynapower:eco max-slowdown = 3 % run 7", {"policy": "eco", "max_slowdown": "3 %"}),
        ("dynapower:eco, --max-slowdown=3%.", {"policy": "eco", "max_slowdown": "3%"}),
        ("dynapower:eco;max_slowdown=3%", {"policy": "eco", "max_slowdown": "3%"}),
        ("DynaPower:Power_Limit=300 W,elasticity=9", {"power_limit": "300 W", "elasticity": "9"}),
        ("dynapower:policy=eco", {"policy": "eco"}),
        ("dynapower:deadline=2030-01-31T08:00", {"deadline": "2030-01-31T08:00"}),
        ("dynapower:eco,project=x,deadline=2h", {"policy": "eco", "deadline": "2h"}),
        ("deadline=2h dynapower:eco", {"policy": "eco"}),
        ("dynapower:eco,max_slowdwn=3%", {"policy": "eco", "max_slowdwn": "3%"}),
        ("dynapower:eco,slowdown=3%", {"policy": "eco", "slowdown": "3%"}),
        ("max_slowdown=3%", {}),
    ],
)
def test_a_comment_carries_asks_among_other_text(comment, typed):
    assert asked_in(comment) == typed


def test_each_ask_is_read_in_its_own_unit():
    typed = {"max_slowdown": "unbounded", "power_limit": "0.3kW", "clock_ceiling": "1.2 GHz"}
    typed |= {"energy_budget": "2kWh", "expected_runtime": "90min", "elasticity": "0"}
    asks = read_asks(typed | {"deadline": "2030-01-31T08:00Z", "sm_concurrency": "50%"})
    assert (asks.max_slowdown, asks.power_limit, asks.clock_ceiling) == (math.inf, Limit(300), 1200)
    assert (asks.energy_budget, asks.expected_runtime, asks.elasticity) == (7.2e6, 5400, 0)
    due_s = datetime(2030, 1, 31, 8, tzinfo=UTC).timestamp()
    assert [asks.deadline.seconds_after(due_s + off_s) for off_s in (-3600, 3600)] == [3600, 1]
    assert read_asks({"expected_runtime": "1-01:30:00"}).expected_runtime == 25.5 * 3600
    assert read_asks({"deadline": "6h"}).deadline.seconds_after(due_s) == 6 * 3600


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("max_slowdown", "5", "ambiguous"),
        ("max_slowdwn", "5%", "Did you mean 'max_slowdown'"),
        ("clock_ceiling", "1.2", "1.2GHz"),
        ("energy_budget", "500", "kWh"),
        ("energy_budget", "500W", "kWh"),
        ("deadline", "08:00", "2030-01-31T08:00"),
        ("deadline", "2030-02-31T08:00", "is not a time"),
        ("deadline", "30", "units"),
        ("expected_runtime", "0s", "from 1s"),
        ("elasticity", "101", "0 to 100"),
        ("elasticity", "0.5", "whole number"),
    ],
)
def test_a_mistake_is_named_with_its_cure(key, text, words):
    with pytest.raises(UnitError, match=f"{key}.*{words}"):
        read_asks({key: text})


@given(st.lists(st.sampled_from([*"=,; %5hW\n\0é", "dynapower:", "deadline", "power_limit"])))
def test_any_comment_is_read_or_refused(parts):
    try:
        read_asks(asked_in("".join(parts)))
    except UnitError as error:
        assert str(error).isprintable()


@pytest.mark.parametrize(
    "comment",
    [
        "dynapower:eco,max_slowdown:3%",
        "dynapower:eco --max-slowdown 3%",
        "dynapower:eco:max_slowdown=3%",
        "dynapower:eco (run 7) max_slowdown=3%",
        "dynapower:eco dynapower:max_slowdown=3%",
        "max_slowdown=3% dynapower:eco",
    ],
)
def test_a_max_slowdown_that_is_out_of_place_is_not_passed_over(comment):
    with pytest.raises(UnitError, match="max_slowdown: write it straight after the policy"):
        read_asks(asked_in(comment))
