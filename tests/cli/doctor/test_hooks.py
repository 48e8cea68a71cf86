import os
import shutil

import pytest

from dynapower.cli.doctor import slurm
from dynapower.cli.doctor.checks import hooks
from dynapower.cli.doctor.reach import barrier
from dynapower.cli.doctor.slurm_conf import parse_shown, read_conf
from dynapower.errors import DynaPowerError
from tests.support.needs import need_root


@pytest.fixture
def said(at_home):
    return lambda level: at_home("hooks").of("hooks", level)


def test_slurm_conf_is_read_as_slurm_reads_it(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/big.conf").write_text("include more.conf\n")
    (tmp_path / "etc/more.conf").write_text('EPILOG = "/a b/epilog" prologflags=X11 # Prolog=/no\n')
    (tmp_path / "slurm.conf").write_bytes(
        b"ClusterName=Big # caf\xe9\r\n#Prolog=/no\nInclude etc/%c.conf\nInclude *.d\n"
        b"Prolog=/one\\#1\nProlog=/t\\\nwo\nNodeName=n1 Epilog=/no\n"
    )
    conf = read_conf(tmp_path / "slurm.conf")
    assert conf.all("Prolog") == ["/one#1", "/two"]
    assert (conf.all("Epilog"), conf.last("PrologFlags")) == (["/a b/epilog"], "X11")
    assert conf.globbed_includes == ["*.d"]


@pytest.mark.parametrize(
    ("name", "text"), [("slurm.conf", "includes itself"), ("x", "cannot read")]
)
def test_a_bad_include_is_named(tmp_path, name, text):
    (tmp_path / "slurm.conf").write_text(f"Include {name}\n")
    with pytest.raises(DynaPowerError, match=text):
        read_conf(tmp_path / "slurm.conf")


def test_scontrols_report_is_read_in_old_and_new_forms():
    conf = parse_shown(
        "Configuration data as of 2025\nEpilog     = (null)\nGpuFreqDef =\nProlog[0]  = /a\n"
        "Prolog[1]  = /b\nSLURM_CONF = /x/slurm.conf\nTaskProlog = /c\n"
    )
    assert (conf.all("Prolog"), conf.all("Epilog"), conf.last("GpuFreqDef")) == (
        ["/a", "/b"],
        [],
        "",
    )
    assert (str(conf.path), conf.last("TaskProlog")) == ("/x/slurm.conf", "/c")


def test_a_configless_copy_is_read_and_failing_that_scontrol(said, patient, site, monkeypatch):
    monkeypatch.delenv("SLURM_CONF")
    monkeypatch.setattr(slurm, "USUAL_CONFS", (str(site.folder / "none"), str(patient.conf)))
    patient.slurm_says(Prolog="prolog")
    assert "Prolog reaches" in said("ok") and not said("fault")
    patient.conf.unlink()
    patient.program("scontrol", f"echo 'SLURM_CONF = {patient.conf}'; echo 'Prolog = /nowhere'")
    assert "/nowhere is missing" in said("fault")


@pytest.mark.parametrize(
    "lines",
    [
        ["{hooks}/prolog || true"],
        ['DIR="{hooks}"', '"${{DIR}}/prolog"'],
        ['for each in {folder}/d/*; do "$each"; done'],
        ["run-parts --exit-on-error {folder}/d"],
        ['"$(dirname "$0")/d/ours"'],
        [". {hooks}/prolog"],
        ["timeout 3 {folder}/prefix/bin/dynapower-hook prolog"],
    ],
)
def test_ours_is_followed_through_a_sites_wrapper(said, patient, site, lines):
    (site.folder / "d").mkdir()
    (site.folder / "d/ours").symlink_to(patient.hooks / "prolog")
    lines = [line.format(hooks=patient.hooks, folder=site.folder) for line in lines]
    socket = f"export DYNAPOWER_SOCKET={site.socket}"
    patient.slurm_says(Prolog=patient.script(site.folder / "theirs", socket, *lines))
    assert said("ok").startswith("Prolog reaches")


def test_every_file_that_a_glob_matches_must_run(said, patient, site):
    other = patient.script(site.folder / "prolog.d/10-other", "true")
    (site.folder / "prolog.d/20-ours").symlink_to(patient.wrapper("prolog"))
    patient.slurm_says(Prolog=site.folder / "prolog.d/*")
    assert said("ok").startswith("Prolog reaches") and not said("fault")
    other.chmod(0o644)
    assert f"drains the node. Run `chmod +x {other}`" in said("fault")


@pytest.mark.parametrize(
    ("key", "value", "level", "text"),
    [
        ("Prolog", "", "fault", "Add Prolog="),
        ("Prolog", "{folder}/gone", "fault", "is missing, so the next job drains the node"),
        ("Epilog", "{folder}/gone.d/*", "fault", "is missing, so the next job drains the node"),
        ("Epilog", "{folder}/bin", "fault", "is not a file"),
        ("Epilog", "{folder}/prolog", "fault", "does not reach ours"),
        ("Prolog", "{folder}/task-prolog", "fault", "does not reach ours"),
        ("TaskProlog", "{folder}/task-pro*", "fault", "every task fails"),
        ("TaskEpilog", "", "warning", "no job prints a summary"),
        ("Prolog", "{hooks}/prolog", "fault", "exports DYNAPOWER_SOCKET="),
        ("PrologFlags", "Serial", "warning", "lacks Alloc"),
    ],
)
def test_a_wrong_line_is_named(said, patient, site, key, value, level, text):
    patient.slurm_says(**{key: value.format(folder=site.folder, hooks=patient.hooks)})
    assert text in said(level)


def test_a_call_in_a_comment_does_not_count_and_a_hidden_one_is_doubted(said, patient, site):
    theirs = patient.script(site.folder / "theirs", f"# {patient.hooks}/prolog")
    patient.slurm_says(Prolog=theirs)
    assert "does not reach ours" in said("fault")
    patient.script(theirs, "$(where)/share/dynapower/slurm/prolog")
    assert "cannot be followed" in said("warning") and not said("fault")


def test_a_copy_of_ours_that_cannot_find_the_program_is_a_fault(said, patient, site, monkeypatch):
    monkeypatch.setattr(hooks, "SEARCHED", ())
    patient.slurm_says(Prolog=shutil.copy(patient.hooks / "prolog", site.folder / "copy"))
    assert "cannot find dynapower-hook" in said("fault")


def test_job_owners_must_reach_the_python_behind_the_task_hooks(said, patient, site):
    python = patient.script(site.folder / "home/python", "true")
    (site.folder / "prefix/bin/python").symlink_to(python)
    (site.folder / "prefix/bin/dynapower-hook").write_text(f"#!{site.folder}/prefix/bin/python\n")
    assert not said("fault")
    python.parent.chmod(0o700)
    assert said("fault").count(f"chmod o+x {python.parent}") == 1


def test_a_second_prolog_line_replaces_the_first_only_where_slurmd_says_so(said, patient, site):
    patient.slurm_says(f"Prolog={patient.script(site.folder / 'theirs', 'true')}")
    assert not said("fault")
    patient.program("slurmd", "echo 'error: Prolog 1 specified more than once, latest value used'")
    assert "does not reach ours" in said("fault") and "takes the last" in said("warning")


def test_gpu_freq_def_matters_only_beside_clock_control(said, patient, site):
    patient.slurm_says(GpuFreqDef="high", PrologFlags="Contain")
    assert not said("warning")
    site.configure(site={"allow_clock_control": True})
    assert "GpuFreqDef=high" in said("warning")


def test_a_group_that_may_enter_makes_a_closed_folder_a_warning(folder):
    need_root()
    (folder / "staff").mkdir(mode=0o750)
    (folder / "staff/file").touch(mode=0o644)
    (folder / "link").symlink_to("staff/../staff/file")
    assert [each.level for each in barrier("it", folder / "link", "r")] == ["fault"]
    os.chown(folder / "staff", 0, 100)
    assert [each.level for each in barrier("it", folder / "link", "r")] == ["warning"]
