import shutil

import pytest

from dynapower.cli.doctor.checks.plugin import USUAL_HOOK
from tests.spank.build import SOURCES, build_plugin

NO_TASK_HOOKS = {"TaskProlog": "", "TaskEpilog": ""}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Against headers that say 24.05, whatever this machine has."""
    prefix = tmp_path_factory.mktemp("slurm")
    headers = prefix / "include/slurm"
    headers.mkdir(parents=True)
    (headers / "spank.h").write_text("#include_next <slurm/spank.h>\n")
    (headers / "slurm_version.h").write_text("#define SLURM_VERSION_NUMBER 0x180503\n")
    return build_plugin(prefix, f"SLURM_PREFIX={prefix}")


@pytest.fixture
def stack(patient, site, built, at_home):
    """Writes plugstack.conf, where {ours} is a sound line's rest, and gives the report."""
    plugin = shutil.copy(built, site.folder)
    words = f"hook={site.folder}/prefix/bin/dynapower-hook socket={site.socket}"
    patient.program("slurmd", "echo slurm-wlm 24.05.8")

    def examine(*lines, name="plugstack.conf"):
        text = "\n".join(lines).format(ours=f"{plugin} {words}", words=words, plugin=plugin)
        (site.folder / name).write_text(text)
        return at_home("hooks", "plugin")

    return examine


def levels(report):
    return {each["level"] for each in report.findings}


def test_with_the_plugin_no_task_hooks_are_needed(stack, patient, site):
    patient.slurm_says(**NO_TASK_HOOKS)
    assert "make -C" in stack("# optional {ours}").of("hooks", "fault")
    report = stack("required spank_pyxis.so", "optional {ours} # ours")
    assert levels(report) == {"ok"} and "built for Slurm 24.05" in report.of("plugin", "ok")

    patient.slurm_says(TaskProlog=patient.script(site.folder / "theirs"), TaskEpilog="/nowhere")
    (fault,) = stack("optional {ours}").of("hooks", "fault").splitlines()
    assert "/nowhere is missing" in fault


def test_it_is_found_through_includes_and_plugin_dir(stack, patient, site):
    patient.slurm_says(PlugStackConfig=site.folder / "other", PluginDir=f"/nowhere:{site.folder}")
    (site.folder / "d").mkdir()
    stack("optional spank_dynapower.so {words}", name="d/ours.conf")
    assert levels(stack("include none/*", "include d/*.conf", name="other")) == {"ok"}
    report = stack("include other", name="other")
    assert "includes itself" in report.of("plugin", "fault") and not report.of("hooks", "fault")


def test_task_hooks_beside_pyxis_are_warned_of(stack):
    report = stack("required /usr/lib/spank_pyxis.so")
    assert "break Pyxis jobs" in report.of("plugin", "warning")
    assert "Pyxis is loaded beside TaskProlog and TaskEpilog" in report.of("hooks", "warning")
    assert "make -C" in report.of("hooks", "warning")
    both = stack("optional {ours}", "required spank_pyxis.so")
    assert "The plugin does the work of ours" in both.of("hooks", "warning")
    assert levels(stack("optional {ours}")) == {"ok"}


@pytest.mark.parametrize(
    ("lines", "level", "text"),
    [
        (["required {ours}"], "warning", "Write `optional`"),
        (["optional {ours}"] * 2, "warning", "listed 2 times"),
        (["optional /no/spank_dynapower.so"], "warning", "is missing, so Slurm skips it"),
        (["required /no/spank_dynapower.so"], "fault", "is missing, so Slurm starts no job"),
        (["optional {ours} hook=/nowhere"], "fault", "/nowhere is missing"),
        (["optional {ours} socket=/other.sock"], "fault", "looks for the daemon at /other.sock"),
    ],
)
def test_a_wrong_line_is_named(stack, lines, level, text):
    assert text in stack(*lines).of("plugin", level)


def test_a_hook_in_a_versions_folder_is_warned_of(stack, patient, site, monkeypatch):
    monkeypatch.setattr("dynapower.cli.doctor.checks.plugin.PREFIX", site.folder)
    programs = site.folder / "versions/1.0-0123abcd/bin"
    programs.mkdir(parents=True)
    report = stack(f"optional {{ours}} hook={patient.script(programs / 'dynapower-hook')}")
    assert f"Put hook={site.folder}/bin/dynapower-hook on" in report.of("plugin", "warning")


def test_one_for_another_release_does_not_stand_in_for_the_task_hooks(stack, patient):
    patient.program("slurmd", "echo slurm 24.11.5")
    patient.slurm_says(**NO_TASK_HOOKS)
    report = stack("optional {ours}")
    assert "built for Slurm 24.05 and this is 24.11" in report.of("plugin", "warning")
    assert "TaskProlog is not set" in report.of("hooks", "fault")


def test_the_doctor_and_the_plugin_expect_the_hook_in_one_place():
    assert f'"{USUAL_HOOK}"' in (SOURCES / "step.c").read_text()
