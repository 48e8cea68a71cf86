"""`dynapower-hook NAME`: what Slurm's four hooks and the SPANK plugin run.

A hook that fails drains the node or cancels the task, so this always exits 0, and in time.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dynapower import notes
from dynapower.cli.client import Client, Refused, Unreachable
from dynapower.cli.injection import closing_lines, inherited, start_task
from dynapower.cli.step import (
    FIRST_OF_SLURMS_STEPS,
    SERVED,
    Step,
    is_served,
    option_variables,
    read_step,
)
from dynapower.defaults import CONFIG, DISABLED, RELAY
from dynapower.text import printable

# The scripts in slurm/ kill this process at 3 s, and the plugin at 2.8 s.
DEADLINE_S, ANSWER_WITHIN_S = 2.7, 2.3
# The plugin gives the prolog each of its options under this prefix.
_OPTION = "SPANK_DYNAPOWER_"
MOST_OPTIONS = 16
# Under --export, a step keeps only the variables that start as this does, and so loses ENVIRONMENT.
_SCRIPT = "SLURM_JOB_WITH_SCRIPT"
# Slurm gives a job with no time limit a year.
UNLIMITED_S = 365 * 86400

Environment = Mapping[str, str]


def prolog(client: Client, job_id: str, slurm: Environment) -> None:
    if not slurm.get("SLURM_JOB_GPUS"):
        return
    job = {
        "uid": int(slurm["SLURM_JOB_UID"]),
        "gpus": slurm["SLURM_JOB_GPUS"],
        "user": _text(slurm, "SLURM_JOB_USER"),
        "account": _text(slurm, "SLURM_JOB_ACCOUNT"),
        "partition": _text(slurm, "SLURM_JOB_PARTITION"),
        # Slurm allows 1,024 bytes.
        "comment": _text(slurm, "SLURM_JOB_COMMENT", 1024),
        "node": _text(slurm, "SLURMD_NODENAME"),
        "node_count": int(slurm.get("SLURM_JOB_NUM_NODES") or 1),
        "restart_count": int(
            slurm.get("SLURM_JOB_RESTART_COUNT") or slurm.get("SLURM_RESTART_COUNT") or 0
        ),
        "slurm_conf": slurm.get("SLURM_CONF", ""),
        "options": _options(slurm),
        "qos": _text(slurm, "SLURM_JOB_QOS") or None,
        "ends_at_s": _ends_at_s(slurm),
    }
    with _or_leave_note(client, job_id, job):
        client.call("PUT", f"/v1/jobs/{job_id}", job)


def epilog(client: Client, job_id: str, slurm: Environment) -> None:
    with _or_leave_note(client, job_id):
        client.call("DELETE", f"/v1/jobs/{job_id}")


def task_prolog(client: Client, job_id: str, slurm: Environment) -> None:
    if not is_served(slurm):
        if slurm.get("SLURM_EXPORT_ENV", "ALL") != "ALL" and _is_script(slurm):
            print(f"export {_SCRIPT}={job_id}")
        _prepare(client, job_id, slurm, _speaks_for_job(slurm))


def task_epilog(client: Client, job_id: str, slurm: Environment) -> None:
    if _speaks_for_job(slurm) and not is_served(slurm):
        for line in _summary(client, job_id):
            print(line, file=sys.stderr)


def step_start(client: Client, step: Step) -> None:
    """The first lines go out before the daemon is asked, so they count even if it hangs."""
    variables = option_variables(step.environ)
    print(f"export {SERVED}={step.mark}")
    for name in variables.values():
        print(f"unset {name}")
    if step.speaks_for_job:
        print("summary")
    options = {key: _text(step.environ, name) for key, name in variables.items()}
    try:
        _prepare(client, step.job_id, step.environ, step.speaks_for_job, step.command, options)
    except Unreachable:
        # No note is left of a step, so a daemon that comes back keeps to the job's own terms.
        if "max_slowdown" in options:
            print("print dynapower: The daemon did not answer, so --max-slowdown may not hold.")


def step_clocks(client: Client, step: Step) -> None:
    """Only a task's own environment shows `srun --gpu-freq`."""
    work = _text(step.environ, "SLURM_JOB_NAME")
    start_task(client, step.job_id, work, work, step.environ)


def step_end(client: Client, step: Step) -> None:
    for line in _summary(client, step.job_id):
        print(f"print {line}")


HOOKS: dict[str, Callable[[Client, str, Environment], None]] = {
    "prolog": prolog,
    "epilog": epilog,
    "task-prolog": task_prolog,
    "task-epilog": task_epilog,
}
# The plugin's. These learn of the job on standard input, and answer as a task prolog does.
STEP_HOOKS: dict[str, Callable[[Client, Step], None]] = {
    "step-start": step_start,
    "step-clocks": step_clocks,
    "step-end": step_end,
}


def _prepare(
    client: Client,
    job_id: str,
    slurm: Environment,
    speaks: bool,
    command: Sequence[str] = (),
    options: Environment | None = None,
) -> None:
    for name in inherited(slurm):
        print(f"unset {name}")
    sys.stdout.flush()
    work = _text(slurm, "SLURM_JOB_NAME")
    variables, notices = start_task(client, job_id, work, work, slurm, command, options, speaks)
    # Slurm obeys these lines, so nothing in them may start another.
    if all(value.isprintable() for value in variables.values()):
        for name, value in variables.items():
            print(f"export {name}={value}")
    for notice in notices if speaks else ():
        print(f"print dynapower: {printable(notice, 500)}")


def _options(slurm: Environment) -> dict[str, str]:
    """A user can set any such variable, and must not get the daemon to refuse the job that way."""
    names = [name for name in slurm if name.startswith(_OPTION)][:MOST_OPTIONS]
    return {printable(name.removeprefix(_OPTION).lower(), 64): _text(slurm, name) for name in names}


def _ends_at_s(slurm: Environment) -> int | None:
    start_s, end_s = (int(slurm.get(f"SLURM_JOB_{each}_TIME") or 0) for each in ("START", "END"))
    return end_s if 0 < end_s - start_s < UNLIMITED_S else None


def _summary(client: Client, job_id: str) -> list[str]:
    lines = closing_lines(client.call("GET", f"/v1/jobs/{job_id}"))
    return [f"dynapower: {printable(line, 500)}" for line in lines]


@contextmanager
def _or_leave_note(client: Client, job_id: str, job: object = None) -> Iterator[None]:
    def leave_note_and_exit(*_: object) -> None:
        try:
            notes.leave(notes.folder_of(client.path), job_id, job)
        finally:
            os._exit(0)

    # A wait for a place in the daemon's backlog, and then one for its answer, outlast the deadline.
    signal.signal(signal.SIGALRM, leave_note_and_exit)
    try:
        yield
    except Unreachable:
        notes.leave(notes.folder_of(client.path), job_id, job)
        raise


def _text(slurm: Environment, name: str, longest: int = 256) -> str:
    """One line of valid Unicode, whatever bytes the variable holds."""
    return printable(" ".join(slurm.get(name, "").split()), longest)


def _is_script(slurm: Environment) -> bool:
    step = slurm.get("SLURM_STEP_ID") or slurm.get("SLURM_STEPID") or "batch"
    return not step.isdigit() or int(step) >= FIRST_OF_SLURMS_STEPS


def _speaks_for_job(slurm: Environment) -> bool:
    """The batch script does. With none, each step's first task does."""
    has_script = slurm.get("ENVIRONMENT") == "BATCH" or slurm.get(_SCRIPT) == slurm["SLURM_JOB_ID"]
    return _is_script(slurm) or (not has_script and slurm.get("SLURM_PROCID", "0") == "0")


def _run(name: str) -> None:
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if name in STEP_HOOKS and not sys.stdin.isatty():
        with suppress(Refused, Unreachable):
            step = read_step(sys.stdin.buffer.read())
            if RELAY not in step.environ:
                STEP_HOOKS[name](Client(timeout_s=ANSWER_WITHIN_S), step)
    elif name not in HOOKS:
        print(f"usage: dynapower-hook {{{','.join(HOOKS)}}}", file=sys.stderr)
    elif not (job_id.isascii() and job_id.isdigit()):
        print("dynapower-hook: SLURM_JOB_ID is not set. Slurm runs this command", file=sys.stderr)
    elif RELAY not in os.environ and not os.path.lexists(Path(CONFIG).with_name(DISABLED)):
        try:
            HOOKS[name](Client(timeout_s=ANSWER_WITHIN_S), job_id, os.environ)
        except (Refused, Unreachable):
            # A task's output is its owner's: a job with no GPU, or no daemon, hears nothing.
            if not name.startswith("task-"):
                raise


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, DEADLINE_S)
    try:
        try:
            _run(sys.argv[1] if len(sys.argv) > 1 else "")
        except Exception as error:
            why = f"{error} is not set" if isinstance(error, KeyError) else str(error)
            print(f"dynapower-hook: {printable(why, 500)}", file=sys.stderr)
        sys.stdout.flush()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
