"""Files as people and their tools save them give the same result, or say what to mend."""

import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynapower.errors import DynaPowerError
from dynapower.policy.config import load_daemon_section
from dynapower.policy.schema import Policy
from tests.support.configs import load_text

PLAIN = """\
global:
  max_power_limit: 400W
policies:
  - name: caf\u00e9
    max_slowdown: 5%
    match:
      partition: [a, "b[1,2]"]
    phases:
      - {name: one, kernels: "*gemm*", power_limit: 300W}
"""
POLICY = "policies:\n- name: a\n  "
MANDATE = POLICY + "max_slowdown: 5%\n  mandatory: true\n  "
SAVED = {
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16-be": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "pasted spaces": PLAIN.replace(" ", "\u00a0"),
    "curly quotes": PLAIN.replace('"*gemm*"', "\u201c*gemm*\u201d"),
    "decomposed": PLAIN.replace("\u00e9", "e\u0301"),
    "markers": f"%YAML 1.1\n---\n{PLAIN}...\n",
    "empty last document": f"---\n{PLAIN}---\n",
    "units": PLAIN.replace("300W", "0.3kW").replace("400W", "400 w").replace("5%", "5 %"),
    "bare watts": PLAIN.replace("0W", "0"),
    "commas": PLAIN.replace('[a, "b[1,2]"]', "a, b[1,2]"),
    "standard tag": PLAIN.replace("400W", "!!str 400W"),
    "blank sections": PLAIN + "    description:\ndaemon:\npermissions:\napplications: null\n",
    "merge": PLAIN.replace("max_slowdown: 5%", "<<: {max_slowdown: 5%, match: }"),
}


@pytest.fixture
def load(tmp_path):
    return partial(load_text, tmp_path)


@pytest.mark.parametrize("how", SAVED)
def test_the_result_is_the_same(load, how):
    config = load(SAVED[how])
    assert config == load(PLAIN)
    assert config.policies["caf\u00e9"].match.partition == ("a", "b[1,2]")


@pytest.mark.parametrize("name", ["off", "no", "True", "1.10", "007", "1e3", '"null"'])
def test_a_name_is_kept_as_typed(load, name):
    config = load(
        f"global: {{default_policy: {name}}}\npolicies: [{{name: {name}, power_limit: 77%}}]"
    )
    assert config.default_policy.name == name.strip('"')
    assert config.default_policy.power_limit.amount == 0.77


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        # Nothing that is left blank takes in more jobs, or allows them more.
        (MANDATE + "match:", ":5: match is empty"),
        (MANDATE + "match: {}", ":5: match is empty"),
        (MANDATE + "match:\n    qos: []", ":6: qos is empty"),
        (MANDATE + "match:\n    qos: ~", ":6: qos is empty"),
        (MANDATE + "match: {partition: cpu,gpu}", r":5: gpu is empty.* \[a, b\]"),
        (MANDATE + "match: {user: ','}", ":5: user: a pattern is empty"),
        (MANDATE + "match: {user: [a, null]}", ":5: user: an item is blank"),
        (POLICY + "mode: off\n  application: []", ":4: application is empty"),
        ("permissions:\n- allow:\n  deny: off", ":2: allow has no value"),
        ("permissions:\n- deny: []", ":2: deny is empty"),
        ("permissions:\n- allow: eco\n  match:", ":3: match is empty"),
        (POLICY + "phases:\n- {name: x, power_limit: 300}", ":3: phases has no value"),
        ("policies:\n- name: null\n  mode: off", ":2: name has no value.* needs quotes[^\n]*$"),
        ("global:\n  default_policy: null", ":2: default_policy has no value.* delete the line"),
        # Keys and shapes.
        ("global:\n  Max-Power-Limit: 1", ":2: .* Write it as 'max_power_limit'"),
        ("policies:\n  a:\n    power_limit: 300W", ":1: policies: .*'- name: a' in place of"),
        (POLICY + "phases:\n    x: {power_limit: 300}", ":3: phases: .*'- name: x' in place of"),
        (MANDATE + "match: gpu", ":5: match: .* such as 'partition: ...'"),
        (MANDATE + "match:\n  - partition: gpu", ":5: match: .* with no '- '"),
        ("policies: [{name: a, max_slowdown: 0,5%}]", ":1: .* a comma ends a value"),
        (MANDATE + "partition: a", ":5: .* belongs under policies > match"),
        (MANDATE + "match: {application: a}", ":5: .* belongs beside match"),
        (MANDATE + "allow: eco", ":5: .* belongs under permissions"),
        ("global:\n  permissions: []", ":2: .* belongs at the top level"),
        ("permissions:\n- {user: a, deny: x}", ":2: .* belongs under permissions > match"),
        ("applications:\n- name: a\n  phases: [{name: x, zz: 1}]", ":3: .* are name, kernels"),
        ("applications:\n- name: a\n  phases: [{name: x}, {name: X}]", ":3: .* two phases named"),
        ("applications:\n- name: a\n- name: A", ":3: A is also defined at .*:2"),
        (
            POLICY + "phases: [{name: x, power_limit: 200}, {name: X, power_limit: 300}]",
            ":3: .* two phases named x",
        ),
        # Text and syntax.
        ("global: {}\n---\npolicies: []", ":3: a second document"),
        ("\npolicies: !include more.yaml", ":2: the YAML tag '!include' is not read"),
        (POLICY + "power_limit:300W\n  probe: no", ":3: .* space after the colon"),
        (POLICY + "application: *gmx*", ":3: .* in quotes"),
        ("policies:\n\u2013 name: a\n  mode: off", ":2: .* a plain '-'"),
        ("```yaml\nglobal: {}\n```", ":1: .* Markdown"),
        (b"global:\r  probe: no\r# caf\xe9", ":3: .* Save it as UTF-8"),
        ("global: {}".encode("utf-16-le"), ":1: .* Save it as plain UTF-8"),
    ],
)
def test_a_message_names_the_line_and_the_cure(load, text, complaint):
    with pytest.raises(DynaPowerError, match=rf"config\.yaml{complaint}"):
        load(text)


def test_what_belongs_in_the_main_file_says_so(load):
    with pytest.raises(DynaPowerError, match=r"x\.yaml:1: .* top level in the main file"):
        load("", x="permissions: [{deny: off}]")


def _listed(count, item):
    return "[" + ", ".join(item.replace("#", str(n)) for n in range(count)) + "]"


MERGES = "a0: &a0 {}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 9)
)
TOO_MUCH = {
    "100,000 values": MERGES,
    "4 MB": f"a: &a {'x' * 4000}\nb: {_listed(2000, '*a')}",
    "4,096 characters": f"a: {'x' * 5000}",
    "16 levels": "a: &a {<<: *a}",
    "16 levels.": "[" * 100_000,
    "500 policies": "policies: " + _listed(501, "{name: p#, mode: off}"),
    "5,000 patterns": "permissions: "
    + _listed(6, f"{{allow: a, match: {{user: {_listed(900, 'u#')}}}}}"),
    "500 patterns under": f"permissions: [{{deny: {_listed(501, 'p#')}}}]",
    "100,000 characters": f"global: {{spinning_kernels: {_listed(300, 'k' * 400)}}}",
}


@pytest.mark.parametrize("limit", TOO_MUCH)
def test_too_much_is_refused(load, limit):
    with pytest.raises(DynaPowerError, match=rf"config\.yaml:\d+: .* the limit of {limit}"):
        load(TOO_MUCH[limit])


def test_the_limits_hold_for_all_files_together(load):
    with pytest.raises(DynaPowerError, match=r"f4\.yaml:1: more than the limit of 4 MB"):
        load("", **{f"f{n}": "#" * 999_999 for n in range(6)})


def test_backups_in_policies_d_are_passed_over_and_other_strays_are_doubted(load, tmp_path):
    (tmp_path / "policies.d" / "site").mkdir(parents=True)
    aside = ["a.yaml~", "#a.yaml#", ".a.yaml.swp", "a.yaml.bak", "a.yaml.rpmnew", "README"]
    for name in [*aside, "a.YML", "b.yaml.txt"]:
        (tmp_path / "policies.d" / name).write_text(POLICY + "power_limit: 300W")
    (tmp_path / "policies.d" / ".#a.yaml").symlink_to("an editor's lock")
    config = load("")
    assert "a" in config.policies
    strays = [Path(doubt.partition(" is not read")[0]).name for doubt in config.doubts()]
    assert strays == ["b.yaml.txt", "site"]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, partial(os.symlink, "gone")])
def test_only_plain_files_are_opened_in_policies_d(load, tmp_path, make):
    (tmp_path / "policies.d").mkdir()
    make(tmp_path / "policies.d" / "a.yaml")
    with pytest.raises(DynaPowerError, match=r"a\.yaml is .* Move it out"):
        load("")


@pytest.mark.parametrize(
    "rest",
    [
        b"polcies: []",
        b"version: 2",
        b"policies: [{name: a, max_slowdown: 5}]",
        b"policies:\n\t- name: a",
        b"global: {probe: no, probe: no}",
        b"global: {default_policy: 'open",
        b"policies: !include x",
        b"# caf\xe9",
        pytest.param(MERGES.encode(), id="bomb"),
        pytest.param(b"policies:\n" + b"#" * 1_000_001, id="large"),
    ],
)
def test_the_daemon_section_is_read_whatever_else_is_wrong(tmp_path, rest):
    section = b"daemon:\n  state_dir: /srv/state\n"
    for text in (section + rest, rest + b"\n" + section):
        (tmp_path / "c.yaml").write_bytes(text)
        assert load_daemon_section(tmp_path / "c.yaml").state_dir == Path("/srv/state")


@pytest.mark.parametrize(
    "text",
    [
        b"deamon:\n  state_dir: /srv",
        b"daemon:\nstate_dir: /srv",
        b"daemon:\nstate_dir: /srv\npolicies: [",
        b"global:\n  state_dir: /srv",
        b"daemon:\n\tstate_dir: /srv",
        b"daemon:\n  state_dir: /caf\xe9",
        b"policies: [",
    ],
)
def test_a_state_folder_in_doubt_is_not_guessed(tmp_path, text):
    (tmp_path / "c.yaml").write_bytes(text)
    with pytest.raises(DynaPowerError, match=r"c\.yaml:\d"):
        load_daemon_section(tmp_path / "c.yaml")


@given(st.floats(0.002, 9.9), st.floats(1e-99, 100))
def test_a_policy_reads_back_equal_from_a_record(kw, percent):
    for rule in (
        {"power_limit": f"{kw!r}kW", "sm_concurrency": f"{percent!r}%", "deadline": f"{kw!r}h"},
        {"power_limit": f"{percent!r}%", "energy_budget": f"{kw!r}kWh"},
        {"max_slowdown": f"{kw:.4f}e-99%", "match": {"user": "a, b[1,2]"}},
    ):
        policy = Policy.model_validate({"name": "p", **rule})
        assert Policy.model_validate_json(policy.model_dump_json()) == policy
