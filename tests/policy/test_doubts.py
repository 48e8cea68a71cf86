import re

import pytest

from dynapower.policy.config import load_config
from tests.support.configs import load_text

SITE = "global: {default_policy: eco, min_power_limit: 200W, max_power_limit: 400W}\n"


def policies(*extras):
    items = (
        f"- {{name: {n}, max_slowdown: 5%, {e}}}\n" for n, e in zip("ab", extras, strict=False)
    )
    return SITE + "policies:\n" + "".join(items)


def permissions(*items, site=SITE):
    return site + "permissions:\n" + "".join(f"- {{{item}}}\n" for item in items)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (SITE + "policies: [{name: a, power_limit: 150W}]", ":2: a: 150W is below .* 200W is used"),
        (policies("phases: [{name: x, power_limit: 500}]"), ":3: a, phase x: 500W is above"),
        ("global: {default_power_limit: 90%, max_power_limit: 80%}", ":1: default_power.* above"),
        ("policies: [{name: a, power_limit: 1.200}]", ":1: a: 1.2W is less than any GPU"),
        (policies("clock_ceiling: 1GHz"), ":3: a: .* allow_clock_control"),
        (policies("sm_concurrency: 50%"), ":3: a: sm_concurrency is ignored"),
        (policies("memory_bandwidth: 50%"), ":3: a: memory_bandwidth is ignored"),
        (policies("application: gromcas"), ":3: a: .* no profile. Did you mean 'gromacs'"),
        (policies("match: {gpu: H100}"), r':3: a: .* Write "\*H100\*"'),
        (policies("match: {user: a|b}"), ":3: a: user .* one name"),
        (policies("match: {user: '!root'}"), ":3: a: user .* one name"),
        (policies("match: {user: 'a*'}", "match: {user: [ab, 'ac*'], qos: q}"), ":4: b never"),
        (policies("match: {qos: Q}", "match: {qos: q}, application: x"), ":4: b never"),
        (policies("application: 'x*'", "application: xy"), ":4: b never matches: a comes first"),
        (policies("match: {user: a}", "mandatory: true"), ":3: a never matches: b is mandatory"),
        (policies("mandatory: true", "mandatory: true, match: {user: a}"), ":4: b never"),
        (permissions("allow: [ecco]"), ":3: .* names no policy. Did you mean 'eco'"),
        (permissions("allow: eco", "allow: eco, match: {user: a}"), ":4: .* never applies: .*:3"),
        (permissions("allow: eco", site=policies("mandatory: true")), ":5: .* a is mandatory"),
        (permissions("deny: off"), ":3: .* but observe also"),
        (permissions("deny: observe"), ":3: .* but off also"),
        (permissions("deny: [off, observe]", site=""), ":2: .* asks for nothing gets observe"),
    ],
)
def test_a_likely_slip_is_doubted_with_its_line(tmp_path, text, doubt):
    (found,) = load_text(tmp_path, text).doubts()
    assert re.search(rf"config\.yaml{doubt}", found)


@pytest.mark.parametrize(
    "text",
    [
        SITE + "policies: [{name: a, power_limit: 10%}]",
        policies("match: {user: a, qos: q}", "match: {user: a}"),
        policies("match: {user: A}", "match: {user: a}"),
        policies("match: {user: 'a?'}", "match: {user: 'a*'}"),
        policies("match: {user: '*]'}", "match: {user: '[ab]'}"),
        policies("match: {user: a}", "match: {user: [a, b]}"),
        policies("application: x", "match: {gpu: NVIDIA H200}"),
        policies("mandatory: true", "description: only by name"),
        permissions("allow: b", site=policies("application: x", "application: x")),
        permissions("allow: '*', match: {user: root}", "deny: [off, observe]"),
        permissions("allow: [observe, eco]"),
        permissions("allow: []"),
        permissions(
            "deny: 'o*', match: {user: u}",
            site="policies: [{name: a, max_slowdown: 5%, match: {user: u}}]\n",
        ),
    ],
)
def test_what_makes_sense_is_not_doubted(tmp_path, text):
    assert not list(load_text(tmp_path, text).doubts())


def test_a_file_of_policies_d_alone_is_not_held_to_the_default_settings(tmp_path):
    extra = "policies: [{name: a, clock_ceiling: 1GHz}]"
    assert not list(load_text(tmp_path, "global: {allow_clock_control: yes}", x=extra).doubts())
    assert not list(load_config(tmp_path / "policies.d" / "x.yaml").doubts())
