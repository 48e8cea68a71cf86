"""What a task gets so that the probe's variables pass Apptainer's --cleanenv."""

import pytest

from dynapower.cli.injection import INJECTION
from dynapower.defaults import PROBE

PREFIX = "APPTAINERENV_"


def traced(site, **daemon):
    site.configure(**daemon)
    site.start().hook("prolog", policy="balanced")
    return site


def test_a_task_has_each_variable_twice_and_the_next_job_has_neither(site):
    task = traced(site, cupti_dir="/opt/cupti").task_variables()
    twins = {name.removeprefix(PREFIX): task[name] for name in task if name.startswith(PREFIX)}
    assert twins[INJECTION] == str(PROBE)
    assert twins == {name: task[name] for name in task if not name.startswith(PREFIX)}

    site.hook("prolog", 2, "off", gpus="1")
    unset = site.hook("task-prolog", 2, **task).stdout.splitlines()
    assert sorted(unset) == sorted(f"unset {name}" for name in task)
    # A script that has put a profiler in the probe's place starts a step.
    profiled = site.hook("task-prolog", **task | {INJECTION: "/opt/tool.so"}).stdout.splitlines()
    assert f"unset {PREFIX}{INJECTION}" in profiled
    assert not any(line.startswith(("export", f"unset {INJECTION}")) for line in profiled)


@pytest.mark.parametrize("prefix", [PREFIX, "SINGULARITYENV_"])
def test_a_tool_that_is_named_for_the_container_is_left_alone(site, prefix):
    said = traced(site).hook("task-prolog", **{prefix + INJECTION: "/opt/tool.so"}).stdout
    assert said == f"print dynapower: Not traced: {INJECTION} already names another tool.\n"


def test_a_path_that_apptainer_would_evaluate_is_not_given_to_it(site):
    task = traced(site, cupti_dir="/opt/$(id)").task_variables()
    assert task["DYNAPOWER_CUPTI_PATH"].startswith("/opt/$(id)")
    assert not any(name.startswith(PREFIX) for name in task)
