import os
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from dynapower import notes
from dynapower.cli.hook import HOOKS
from dynapower.cli.injection import REMIND_AFTER_S, _programs_in, closing_lines
from dynapower.defaults import PROBE
from tests.support.needs import ROOT, need_program, need_root
from tests.support.waiting import wait_for


@pytest.fixture
def running(site):
    site.configure(policies=[{"name": "steady", "power_limit": "300W"}])
    return site.start()


def test_hooks_are_safe_to_repeat_and_an_epilog_needs_no_prolog(running, rig):
    assert running.hook("epilog", 5).stderr == ""
    for _ in range(2):
        running.hook("prolog", policy="steady")
        wait_for(lambda: rig.gpus[0].limit_w == 300)
    for _ in range(2):
        assert running.hook("epilog").stderr == ""
    assert (rig.gpus[0].limit_w, rig.gpus[0].writes, running.get("/v1/jobs")) == (600, 2, [])


def test_the_task_prolog_injects_the_probe_unless_it_should_not(running):
    running.hook("prolog", policy="balanced")
    lines = running.hook("task-prolog").stdout.splitlines()
    *exports, cupti = (line for line in lines if "APPTAINERENV_" not in line)
    assert list(Path(cupti.removeprefix("export DYNAPOWER_CUPTI_PATH=")).glob("libcupti.so.*"))
    assert exports == [
        f"export CUDA_INJECTION64_PATH={PROBE}",
        f"export DYNAPOWER_PROBE_SOCKET={running.socket}.probe",
        "export DYNAPOWER_JOB=1",
    ]
    assert running.hook("task-prolog", DYNAPOWER_PROBE="0").stdout == ""
    assert "export" not in running.hook("task-prolog", CUDA_INJECTION64_PATH="/opt/tool.so").stdout
    assert "CUDA_INJECTION64_PATH already names" in running.get("/v1/jobs/1")["summary"][-1]


def test_a_short_job_hears_each_notice_once_and_a_long_one_is_reminded(running):
    running.hook("prolog", policy="balanced,sm_concurrency=50%")
    output = running.hook("task-prolog").stdout
    # Only the script speaks, so what a step causes is left for the summary.
    step = {"SLURM_STEP_ID": "0", "ENVIRONMENT": "BATCH", "CUDA_INJECTION64_PATH": "/opt/tool.so"}
    output += running.hook("task-prolog", **step).stdout + running.hook("task-epilog").stderr
    assert (output.count("Ignored sm_concurrency"), output.count("Not traced")) == (1, 1)
    job = running.get("/v1/jobs/1")
    assert set(job["notices"]) < set(closing_lines(job | {"elapsed_s": REMIND_AFTER_S}))


def test_a_probe_inherited_from_the_submitting_job_is_removed(running):
    running.hook("prolog", policy="off")
    output = running.hook("task-prolog", CUDA_INJECTION64_PATH=str(PROBE)).stdout
    assert "unset CUDA_INJECTION64_PATH" in output
    assert "export" not in output


def test_a_comment_stays_text(running):
    running.hook("prolog", SLURM_JOB_COMMENT="dynapower:x\x1b[2J\udcff\nexport LD_PRELOAD=/evil")
    (line,) = running.hook("task-prolog", SLURM_JOB_NAME="a\nb\udcfe").stdout.splitlines()
    assert line.startswith("print dynapower: There is no policy")
    assert line.isprintable()


@pytest.mark.parametrize(
    "variables", [{"SLURM_JOB_ID": "1/../x"}, {"SLURM_JOB_UID": "x"}, {"SLURM_JOB_NUM_NODES": "0"}]
)
def test_bad_variables_are_reported_and_fail_nothing(running, variables):
    assert running.hook("prolog", **variables).stderr.startswith("dynapower-hook: ")
    assert running.get("/v1/jobs") == []


@pytest.mark.parametrize("name", [*HOOKS, "nonsense"])
def test_with_no_daemon_a_hook_exits_0_and_says_nothing_to_slurm(site, name):
    assert site.hook(name).stdout == ""


def test_a_daemon_that_never_answers_is_given_up_on(site):
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(str(site.socket))
        deaf.listen()
        assert "cannot reach the daemon" in site.hook("epilog").stderr


def test_an_epilog_that_gave_up_on_a_stalled_daemon_still_counts(running, rig):
    running.hook("prolog", policy="steady")
    wait_for(lambda: rig.gpus[0].limit_w == 300)
    running.daemon.send_signal(signal.SIGSTOP)
    running.hook("epilog")
    running.daemon.send_signal(signal.SIGCONT)
    assert wait_for(lambda: rig.gpus[0].limit_w == 600)


@pytest.mark.parametrize(
    ("name", "body"), [*zip(HOOKS, ["exit 9", "kill -9 $$", "exit 1", "sleep 600"], strict=True)]
)
def test_the_scripts_find_the_program_with_no_path_and_outlive_its_failure(folder, name, body):
    hooks = shutil.copytree(ROOT / "slurm", folder / "share/dynapower/slurm")
    program = folder / "bin/dynapower-hook"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$1"\n{body}\n')
    program.chmod(0o755)
    (folder / "linked").symlink_to(hooks / name)
    done = subprocess.run([folder / "linked"], env={}, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, f"{name}\n")


@pytest.mark.parametrize("program", [[ROOT / "slurm/prolog"], ["dynapower-hook", "prolog"]])
def test_with_the_file_disabled_a_hook_does_not_even_call_the_daemon(running, program):
    need_root()
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_UID": "0", "SLURM_JOB_GPUS": "0"}
    for name, jobs in (("disabled", 0), ("other", 1)):
        own_etc = f"mount -t tmpfs none /etc; mkdir /etc/dynapower; touch /etc/dynapower/{name}"
        hidden = (need_program("unshare"), "--mount", "sh", "-ec", f'{own_etc}; exec "$@"', "sh")
        assert running.run(*hidden, *program, **job).returncode == 0
        assert len(running.get("/v1/jobs")) == jobs


def as_the_plugin(site, name, step=0, node=0, **variables):
    texts = [f"Fjob=1\0Fstep={step}\0Fnode={node}\0C/opt/\udcffgmx\0C"]
    texts += [f"E{variable}={value}" for variable, value in variables.items()]
    sent = os.fsencode("\0".join([*texts, ""]))
    done = subprocess.run(
        ["dynapower-hook", name], input=sent, env=site.environment, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().splitlines()


def test_a_step_brings_its_options_and_the_task_hooks_then_stand_down(running):
    running.hook("prolog", SPANK_DYNAPOWER_POLICY="steady")
    mark, *lines = as_the_plugin(running, "step-start", SLURM_DYNAPOWER_POLICY="eco")
    assert lines[:2] == ["unset SLURM_DYNAPOWER_POLICY", "summary"]
    assert "export DYNAPOWER_JOB=1" in lines
    assert running.get("/v1/jobs/1")["policy"] == "eco"
    assert as_the_plugin(running, "step-end")[0].startswith("print dynapower: Job 1")

    served = mark.removeprefix("export SLURM_DYNAPOWER_SERVED=")
    for name in ("task-prolog", "task-epilog"):
        here, elsewhere = (running.hook(name, SLURM_DYNAPOWER_SERVED=m) for m in (served, "1@-"))
        assert not here.stdout + here.stderr and elsewhere.stdout + elsewhere.stderr


@pytest.mark.parametrize(
    ("step", "node", "served", "speaks"),
    [(2**32 - 5, 0, "1@a", True), (0, 0, "1@a", False), (0, 0, "11@a", True), (0, 1, "", False)],
)
def test_one_step_speaks_for_a_job_even_with_no_daemon(site, step, node, served, speaks):
    lines = as_the_plugin(site, "step-start", step, node, SLURM_DYNAPOWER_SERVED=served)
    assert lines[1:] == ["summary"] * speaks


def test_no_variable_of_a_users_keeps_the_prolog_from_being_heard(site, rig):
    site.configure(policies=[{"name": "held", "power_limit": "300W", "mandatory": True}])
    junk = {f"SPANK_DYNAPOWER_{n}\udcff{'X' * 300}": "\N{ROCKET}" * 300 for n in range(200)}
    unlimited = {"SLURM_JOB_START_TIME": "1000", "SLURM_JOB_END_TIME": str(1000 + 365 * 86400)}
    site.start().hook("prolog", policy="\N{ROCKET}" * 2000, **junk, **unlimited)
    wait_for(lambda: 300 in rig.limits_w)
    assert "time_limit_s" not in site.get("/v1/jobs/1")


def test_a_prolog_that_never_gets_into_the_backlog_leaves_its_note(site):
    folder = notes.folder_of(site.socket)
    folder.mkdir()
    with socket.socket(socket.AF_UNIX) as deaf, socket.socket(socket.AF_UNIX) as waiting:
        deaf.bind(str(site.socket))
        deaf.listen(0)
        waiting.connect(str(site.socket))
        site.hook("prolog")
    assert [job_id for job_id, job in notes.collect(folder) if job] == ["1"]


def test_a_step_is_told_when_its_max_slowdown_was_not_heard(site):
    lines = as_the_plugin(site, "step-start", 0, 1, SLURM_DYNAPOWER_MAX_SLOWDOWN="1%")
    assert "--max-slowdown may not hold" in lines[-1]


@pytest.mark.parametrize(
    ("command", "is_gromacs"),
    [
        ("/opt/bin/gmx grompp", True),
        ("gmx_2025 mdrun -v", True),
        ("env A=b numactl -C 0-3 gmx_mpi mdrun", True),
        ("apptainer exec --nv -B /data md.sif gmx mdrun", True),
        ("bash ./bind_gpus.sh /opt/bin/gmx mdrun", True),
        ("cat gmx", False),
        ("ls /opt/gmx", False),
        ("time ls -l /opt/gmx", False),
        ("./solver --out gmx", False),
        ("./solver /data/gmx", False),
        ("python train.py gmx", False),
        ("apptainer exec ml.sif python3 -u train.py --data /data/gmx", False),
        ("sh -c 'cat /opt/gmx'", False),
    ],
)
def test_a_programs_arguments_are_not_taken_for_programs(command, is_gromacs):
    assert bool({"gmx", "gmx_mpi", "mdrun"} & {*_programs_in(shlex.split(command))}) == is_gromacs
