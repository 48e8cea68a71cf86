"""Takes an errand to every node of a job, in a step of Slurm's that holds no resources."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dynapower.cli.script.errand import Errand, Report, carry_out
from dynapower.cli.surroundings import Component, Environment
from dynapower.defaults import RELAY
from dynapower.text import printable

# The step may be a node's first, and wait for the site's prolog there.
WITHIN_S, CANCEL_WITHIN_S = 60.0, 3.0
# Slurm cuts a task's lines at 1,024 bytes, and mixes the pieces with those of other tasks.
_MARK, _PIECE = "dynapower-report", 600
# With no count of nodes, tasks or CPUs, srun starts one task on each node that the job still has.
_OPTIONS = (
    "--overlap --gres=none --mem=0 --mpi=none --input=none --chdir=/ --kill-on-bad-exit=0 "
    "--wait=0 --time=2 --quiet --job-name=dynapower"
)
# srun and its plugins take options from the variables that start with these.
_OPTION_PREFIXES = ("SLURM", "SRUN_", "_SLURM_SPANK_", "SPANK_", "PMI", "PYXIS_")
# These only say where the job and the controller are.
_KEPT = (
    "SLURM_JOB_ID SLURM_HET_SIZE SLURM_CONF SLURM_CONF_SERVER SLURM_CLUSTER_NAME "
    "SLURM_WORKING_CLUSTER SLURM_STEPMGR SLURM_SACK_SOCKET SLURM_JWT"
)


class Relayed(NamedTuple):
    reports: list[Report]
    # Why some nodes did not report.
    problem: str | None = None


def relay(errand: Errand, job: list[Component], environ: Environment) -> list[Relayed]:
    """Each component has a step of its own, so that one that fails holds up no other."""
    kept = _KEPT.split()
    clean = {k: v for k, v in environ.items() if k in kept or not k.startswith(_OPTION_PREFIXES)}
    relayed = [Relayed([], "srun was not started")] * len(job)

    def send(number: int) -> None:
        group = [f"--het-group={number}"] if len(job) > 1 else []
        relayed[number] = _step(errand, job[number], group, clean)

    threads = [threading.Thread(target=send, args=[n], daemon=True) for n in range(len(job))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return relayed


def serve(message: str) -> None:
    """The task's side."""
    if os.environ.get("SLURM_LOCALID", "0") != "0":  # a site's filter may have set a count
        return
    job_id, errand = json.loads(message)
    node = os.environ["SLURMD_NODENAME"]
    text = json.dumps(carry_out(Errand(*errand), job_id, node))
    for start in range(0, len(text), _PIECE):
        print(_MARK, node, text[start : start + _PIECE], flush=True)


def node_names(component: Component, environ: Environment) -> list[str]:
    """None where Slurm cannot say."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            ["scontrol", "show", "hostnames", component.node_list],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=CANCEL_WITHIN_S,
            check=True,
        ).stdout.split()
    return []


def _step(errand: Errand, component: Component, group: list[str], environ: Environment) -> Relayed:
    # The tasks get no other variable of the job's, so nothing there can break our Python.
    exported = [RELAY, *(name for name in ["DYNAPOWER_SOCKET"] if name in environ)]
    command = ["srun", *group, *_OPTIONS.split(), f"--export={','.join(exported)}", _program()]
    try:
        srun = subprocess.Popen(
            command,
            env={**environ, RELAY: json.dumps([component.job_id, errand])},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        return Relayed([], f"cannot run srun: {error.strerror}")
    try:
        output, errors = srun.communicate(timeout=WITHIN_S)
    except subprocess.TimeoutExpired as late:
        _cancel(srun)
        return Relayed(_reports_in(late.stdout or b""), f"srun took over {WITHIN_S:g} s")
    complaints = errors.decode(errors="replace").strip().splitlines()
    first = next((line for line in complaints if "error" in line), "".join(complaints[:1]))
    return Relayed(_reports_in(output), printable(first) or None)


def _cancel(srun: subprocess.Popen[bytes]) -> None:
    """Given the chance, srun ends its step."""
    srun.terminate()
    with suppress(subprocess.TimeoutExpired):
        srun.wait(CANCEL_WITHIN_S)
    srun.kill()


def _program() -> str:
    """The daemon knows our step by this name. PATH may not lead to it."""
    beside = Path(sys.argv[0]).resolve().with_name("dynapower-init")
    return str(beside if beside.exists() else Path(sys.executable).with_name(beside.name))


def _reports_in(output: bytes) -> list[Report]:
    """A site's task prolog may print lines of its own among them."""
    texts: dict[str, str] = defaultdict(str)
    for line in output.decode(errors="replace").splitlines():
        _, is_ours, rest = line.partition(f"{_MARK} ")
        if is_ours:
            node, _, piece = rest.partition(" ")
            texts[node] += piece
    reports = []
    for text in texts.values():
        with suppress(ValueError, TypeError):
            reports.append(Report(*json.loads(text)))
    return reports
