import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynapower.policy.units import (
    UnitError,
    parse_celsius,
    parse_limit,
    parse_seconds,
    parse_slowdown,
)


@pytest.mark.parametrize("text", ["300W", "300 w", "0.3kW", "300", "300\u00a0W", "50%", "50 %"])
def test_limits(text):
    assert parse_limit(text).watts(600) == pytest.approx(300)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_slowdown, "2.5%", 0.025),
        (parse_slowdown, "0", 0),
        (parse_slowdown, "Unbounded", math.inf),
        (parse_seconds, "10min", 600),
        (parse_seconds, "1h", 3600),
        (parse_celsius, "83C", 83),
        (parse_celsius, "83 \u00b0C", 83),
        (parse_celsius, "83\u2103", 83),
        (parse_seconds, "2\u00b5s", 2e-6),
    ],
)
def test_other_quantities(parse, text, value):
    assert parse(text) == pytest.approx(value)


@pytest.mark.parametrize(
    ("parse", "text", "why"),
    [
        (parse_celsius, "180F", "not in degrees Celsius"),
        (parse_celsius, "8.3", "from 40C"),
        (parse_slowdown, "5", "ambiguous"),
        (parse_slowdown, "0.05", "ambiguous"),
        (parse_slowdown, "-5%", "negative"),
        (parse_slowdown, "5W", "not a slowdown"),
        (parse_limit, "0.8", "too low"),
        (parse_limit, "120%", "at most 100%"),
        (parse_limit, "1,200W", "not a limit"),
        (parse_limit, "0,3 kW", "decimals with a point"),
        (parse_limit, "nan", "not a limit"),
        (parse_seconds, "10", "needs one of the units"),
    ],
)
def test_what_could_be_misread_is_refused(parse, text, why):
    with pytest.raises(UnitError, match=why):
        parse(text)


@given(st.text("0123456789.,e+-%kW \u0663", max_size=12))
def test_a_limit_is_finite_and_positive_or_refused(text):
    try:
        assert 0 < parse_limit(text).watts(700) < math.inf
    except UnitError as error:
        assert str(error).isprintable()
