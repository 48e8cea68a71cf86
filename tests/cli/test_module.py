"""The modulefile on real Lmod, and the commands that it puts on the PATH."""

import shutil

import pytest

from tests.support.modules import LMOD, install_module
from tests.support.site import STEADY
from tests.support.waiting import wait_for

IN_JOB = {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "n1", "PATH": "/usr/bin:/bin"}


@pytest.fixture
def modules(site):
    return install_module(site.folder / "prefix")


@pytest.fixture
def shell(site, modules):
    def run(script, program="bash", init="bash", **variables):
        place = {"MODULEPATH": str(modules), "HOME": str(site.folder), "BASH_ENV": ""}
        script = f". {LMOD / init}\nset -eu\n{script}"
        return site.run(*program.split(), "-c", script, **IN_JOB | place | variables)

    return run


@pytest.fixture
def daemon(site):
    site.configure(policies=STEADY)
    site.start().hook("prolog", gpus="1")
    wait_for(lambda: site.get("/v1/jobs/1")["uuids"])


def test_it_adds_only_our_commands_and_unloads_without_a_trace(shell):
    done = shell("""
        module load dynapower; module load dynapower
        ls "${PATH%%:*}"; type -t dynapower-init
        module unload dynapower
        echo "$PATH"; compgen -A function | grep -c dynapower || true""")
    commands = ["dynapower", "dynapower-cleanup", "dynapower-init"]
    assert done.stdout.splitlines() == [*commands, "function", IN_JOB["PATH"], "0"]
    assert (done.returncode, done.stderr) == (0, "")
    assert "dynapower-init --policy" in shell("module help dynapower").stderr


def test_a_link_to_it_works_and_a_copy_says_why_not(shell, modules, folder):
    for name in ("linked", "copied"):
        (folder / name / "dynapower").mkdir(parents=True)
    (folder / "linked/dynapower/1.0").symlink_to(modules / "dynapower")
    shutil.copy(modules / "dynapower", folder / "copied/dynapower/1.0")
    script = "module load dynapower; dynapower --version"
    assert shell(script, MODULEPATH=str(folder / "linked")).stdout.startswith("dynapower 0.")
    copied = shell(script, MODULEPATH=str(folder / "copied"))
    assert "Replace it with a link" in " ".join(copied.stderr.split())


@pytest.mark.usefixtures("daemon")
def test_under_bash_the_plain_commands_set_the_shells_variables(shell):
    done = shell("""
        set -a; module load dynapower
        dynapower-init --policy eco; printenv DYNAPOWER_JOB
        dynapower-init --policy nonsense || echo "status $? $DYNAPOWER_JOB"
        dynapower-init --json | grep -c '^  "policy": "eco"'
        dynapower-cleanup; env | grep -c 'INJECTION\\|DYNAPOWER_JOB\\|FUNC_dynapower' || true""")
    asked, job_id, mistaken, found, withdrawn, left = done.stdout.splitlines()
    assert "under the policy eco" in asked and "back under the policy observe" in withdrawn
    assert (job_id, mistaken, found, left, done.returncode) == ("1", "status 1 1", "1", "0", 0)


@pytest.mark.usefixtures("daemon")
@pytest.mark.parametrize(("program", "init"), [("dash", "sh"), ("bash --posix", "bash")])
def test_a_posix_shell_gets_the_commands_alone(shell, program, init):
    script = "module load dynapower; dynapower-init --policy steady; module unload dynapower"
    done = shell(script, program, init)
    assert (done.returncode, done.stderr) == (0, "")
    assert "under the policy steady" in done.stdout


@pytest.mark.usefixtures("daemon")
def test_the_jobs_python_does_not_break_ours_and_stays_the_jobs(shell, folder):
    (folder / "json.py").write_text("raise SystemExit('not ours')")
    for library in ("libm.so.6", "libpython3.11.so.1.0"):
        (folder / library).write_text("not a library")
    done = shell(f"""
        module load dynapower
        export PYTHONHOME=/nowhere PYTHONPATH={folder} LD_LIBRARY_PATH={folder}
        dynapower-init --policy steady; dynapower phase --auto; dynapower-cleanup
        unset SLURM_JOB_ID
        dynapower run --gpus 0 env | grep 'PYTHON[HP]\\|^LD_LIB\\|HIDDEN\\|FUNC_module' | sort""")
    assert done.returncode == 0, done.stderr
    assert [line.partition("=")[0] for line in done.stdout.splitlines()[3:]] == [
        "BASH_FUNC_module%%",
        "LD_LIBRARY_PATH",
        "PYTHONHOME",
        "PYTHONPATH",
    ]
    assert done.stdout.count("on 1 of 1 node") == 3


def test_a_versioned_installation_is_named_by_the_path_that_outlasts_it(shell, folder):
    install_module(folder / "opt/versions/1.0-a")
    (folder / "opt/share").symlink_to("versions/1.0-a/share")
    deploy = folder / "opt/share/dynapower/deploy"
    done = shell('module load dynapower; echo "${PATH%%:*}"', MODULEPATH=f"{deploy}/modulefiles")
    assert done.stdout.strip() == f"{deploy}/bin"
