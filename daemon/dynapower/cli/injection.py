"""Decides whether a task gets the probe, for the task prolog and `dynapower run` alike."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from dynapower.cli.client import Client
from dynapower.defaults import PROBE
from dynapower.text import printable

INJECTION = "CUDA_INJECTION64_PATH"
# By then, a notice from the start of a job is far up in its output.
REMIND_AFTER_S = 600
_OURS = (INJECTION, "DYNAPOWER_PROBE_SOCKET", "DYNAPOWER_JOB", "DYNAPOWER_CUPTI_PATH")
# A variable with this prefix gets into an Apptainer that has --cleanenv, and beats the plain one.
_FOR_APPTAINER = "APPTAINERENV_"
# Slurm sets the first for a job with --gpu-freq, and the second for a step.
_GPU_FREQ = ("SLURM_GPU_FREQ", "SLURMD_TRES_FREQ")
# These run a program that a later word names. A script may be a site's wrapper that does.
_LAUNCHER = re.compile(
    r"env|time|timeout|nice|nohup|setsid|stdbuf|numactl|taskset|hwloc-bind|likwid-pin|mpirun|mpiexec"
    r"|apptainer|singularity|shifter|enroot|ch-run|sarus|podman(-hpc)?|docker|nsys|ncu|conda|uv|pixi"
    r"|(micro)?mamba|.+\.(ba)?sh"
)
# These run one file or module, and the words after it are that one's.
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|k|z)?sh|perl|julia|Rscript|torchrun|deepspeed")
# After any other program, the next word may be a subcommand, as in `gmx_2025 mdrun`.
_TAKES_FILES = re.compile(
    r"cat|cp|du|echo|file|find|grep|head|ldd|ln|ls|mkdir|mv|rm|rsync|stat|tail|tar|touch|wc|which"
)


def inherited(environ: Mapping[str, str]) -> list[str]:
    """The variables that a job submitted from inside another job has from that one."""
    prefixes = (each for each in ("", _FOR_APPTAINER) if _is_probe(environ.get(each + INJECTION)))
    return [prefix + name for prefix in prefixes for name in _OURS]


def start_task(
    client: Client,
    job_id: str,
    work: str,
    application: str,
    environ: Mapping[str, str],
    command: Sequence[str] = (),
    options: Mapping[str, str] | None = None,
    speaks: bool = False,
) -> tuple[dict[str, str], list[str]]:
    """The variables to set, and what to tell the job's owner, which a caller that `speaks` does."""
    tools = (environ.get(each + INJECTION) for each in ("", _FOR_APPTAINER, "SINGULARITYENV_"))
    is_taken = any(tool and not _is_probe(tool) for tool in tools)
    is_declined = environ.get("DYNAPOWER_PROBE", "").lower() in ("0", "false", "no", "off")
    task = {
        "work": work[:256],
        "application": (environ.get("DYNAPOWER_APPLICATION") or application)[:256],
        "may_trace": not (is_taken or is_declined),
        "has_other_tool": is_taken,
        "sets_clocks": any(environ.get(name) for name in _GPU_FREQ),
        "command": _programs_in(command),
        "options": options,
        "qos": printable(environ.get("SLURM_JOB_QOS", "")),
        "speaks": speaks,
    }
    answer = client.call("POST", f"/v1/jobs/{job_id}/tasks", task)
    wanted = {name: value for name, value in answer["environment"].items() if name in _OURS}
    if wanted and not os.access(wanted[INJECTION], os.R_OK):
        return {}, [*answer["notices"], f"Not traced: you cannot read {wanted[INJECTION]}."]
    return wanted | _for_apptainer(wanted), answer["notices"]


def closing_lines(job: Mapping[str, Any]) -> list[str]:
    """The summary, for the end of the job's own output."""
    told = job.get("told", ()) if job.get("elapsed_s", 0) < REMIND_AFTER_S else ()
    return [line for line in job.get("summary", ()) if line not in told]


def _is_probe(path: str | None) -> bool:
    return (path or "").endswith(f"/{PROBE.name}")


def _for_apptainer(variables: Mapping[str, str]) -> dict[str, str]:
    """It evaluates these as a shell would, but not under --no-eval, so no quoting suits both."""
    if any(mark in value for value in variables.values() for mark in "$`\\"):
        return {}
    return {_FOR_APPTAINER + name: value for name, value in variables.items()}


def _programs_in(command: Sequence[str]) -> list[str]:
    """A launcher, a container or an interpreter may stand before the program."""
    names: list[str] = []
    is_launched = is_interpreted = False
    for word, following in pairwise([*command, ""]):
        if is_interpreted and word == "-c":
            break
        if word.startswith("-") or "=" in word or (is_interpreted and word.isdigit()):
            continue
        names.append(name := word.rpartition("/")[2])
        if _INTERPRETER.fullmatch(name):
            is_interpreted = True
        elif _LAUNCHER.fullmatch(name):
            # Nothing says where its own words end, so any that follows may be the program.
            is_launched, is_interpreted = True, False
        elif is_interpreted or _TAKES_FILES.fullmatch(name):
            break
        elif not is_launched:
            names += [following] * following.isidentifier()
            break
    return [printable(name, 64) for name in names[:12]]
