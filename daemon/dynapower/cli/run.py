"""`dynapower run`: what the four hooks do, around one command."""

import inspect
import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated

import typer

from dynapower.cli import asks
from dynapower.cli.client import Client, Refused, Unreachable
from dynapower.cli.console import say
from dynapower.cli.injection import closing_lines, inherited, start_task
from dynapower.cli.surroundings import JOB, environment_as_given
from dynapower.errors import DynaPowerError
from dynapower.text import printable

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def _with_asks(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads the signature, so there the options take the place of `**given`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    options = [
        inspect.Parameter(
            each.key,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, typer.Option(metavar=each.metavar, help=each.help)],
        )
        for each in asks.OPTIONS
    ]
    vars(command)["__signature__"] = signature.replace(parameters=[*own, *options])
    return command


@_with_asks
def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="With its arguments, after --.", show_default=False),
    ],
    gpus: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="nvidia-smi's indices, or UUIDs. [default: CUDA_VISIBLE_DEVICES, or all free]",
        ),
    ] = None,
    **given: str | None,
) -> None:
    """Run a command under a policy, without Slurm. Exits as the command does."""
    client, environ = Client(), environment_as_given()
    figures = asks.checked(given)
    policy = figures.pop("policy", None)
    listed = environ.get("CUDA_VISIBLE_DEVICES") if gpus is None else gpus
    wanted = (listed or "").replace(",", " ").split()
    if "SLURM_JOB_ID" in environ:
        say("inside a Slurm job, the job's own policy holds. The command runs as it is")
        raise typer.Exit(_wait_for(command, environ))
    # Even if it runs unmanaged, dynapower-init must not take the command to be outside any job.
    environ[JOB] = f"run-{os.getpid()}"
    if listed is not None and wanted in ([], ["-1"]):
        say("no GPU is visible to the command, so it runs unmanaged")
        raise typer.Exit(_wait_for(command, environ))
    if any(item.startswith("MIG-") for item in wanted):
        say("MIG instances share one limit, so the command runs unmanaged")
        raise typer.Exit(_wait_for(command, environ | {"CUDA_VISIBLE_DEVICES": ",".join(wanted)}))
    try:
        if gpus is None:
            _check_ordinals(client, wanted, environ)
        job = client.call(
            "POST", "/v1/runs", {"policy": policy, "gpus": wanted, "figures": figures}
        )
    except (Refused, Unreachable) as error:
        if isinstance(error, Refused) and error.status != 503:
            raise
        say(f"{error}. The command runs unmanaged")
        if gpus is not None:
            environ |= {"CUDA_VISIBLE_DEVICES": ",".join(wanted), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        raise typer.Exit(_wait_for(command, environ)) from None
    try:
        # UUIDs, since CUDA may number the GPUs in another order than NVML.
        environ["CUDA_VISIBLE_DEVICES"] = ",".join(job["uuids"])
        _inject(client, job["id"], command, environ)
        exit_status = _wait_for(command, environ)
    finally:
        _end(client, job["id"])
    raise typer.Exit(exit_status)


def _check_ordinals(client: Client, wanted: list[str], environ: dict[str, str]) -> None:
    """CUDA numbers the fastest GPU first, and NVML goes by the bus. Among equals they agree."""
    if environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or not any(map(str.isdigit, wanted)):
        return
    if len({gpu["name"] for gpu in client.call("GET", "/v1/gpus")}) > 1:
        raise DynaPowerError(
            "this node's GPUs differ, so the numbers in CUDA_VISIBLE_DEVICES are ambiguous. "
            "Give --gpus, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
        )


def _inject(client: Client, job_id: str, command: list[str], environ: dict[str, str]) -> None:
    for name in inherited(environ):
        environ.pop(name, None)
    work, application = printable(shlex.join(command)), printable(PurePath(command[0]).name)
    try:
        variables, notices = start_task(
            client, job_id, work, application, environ, command, speaks=True
        )
    except (Refused, Unreachable) as error:
        variables, notices = {}, [str(error)]
    environ |= {JOB: job_id} | variables
    for notice in notices:
        say(notice)


def _end(client: Client, job_id: str) -> None:
    try:
        lines = closing_lines(client.call("DELETE", f"/v1/jobs/{job_id}"))
    except (Refused, Unreachable):
        lines = ["No summary: the daemon is down."]
    for line in lines:
        say(line)


def _wait_for(command: list[str], environ: dict[str, str]) -> int:
    """The command's exit status, as a shell gives it."""
    try:
        child = subprocess.Popen(command, env=environ, close_fds=False)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126

    def forward(number: int, _: object) -> None:
        # A terminal sends its keys to the command as well, which must not get them twice.
        if number not in _FROM_KEYBOARD or not _is_in_foreground():
            child.send_signal(number)

    for number in (*_FORWARDED, *_FROM_KEYBOARD):
        signal.signal(number, forward)
    exit_status = child.wait()
    return exit_status if exit_status >= 0 else 128 - exit_status


def _is_in_foreground() -> bool:
    try:
        terminal = os.open(os.ctermid(), os.O_RDONLY)
    except OSError:
        return False
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    finally:
        os.close(terminal)
