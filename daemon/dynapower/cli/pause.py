"""`dynapower pause` and `dynapower resume`."""

from dynapower.cli.client import Client
from dynapower.cli.console import AsJson, print_json
from dynapower.errors import DynaPowerError

# NVML may take half a minute to give up on a GPU.
_PATIENCE_S = 60.0


def pause(as_json: AsJson = False) -> None:
    """Put every GPU back and let go of NVML, so that a GPU can be reset. Jobs keep running."""
    answer = Client(timeout_s=_PATIENCE_S).call("POST", "/v1/pause")
    if as_json:
        print_json(answer)
    elif not answer["left_changed"]:
        print("Paused: every GPU is as it was found, and NVML is let go of.")
    if problems := [f"{uuid}: {problem}" for uuid, problem in answer["left_changed"].items()]:
        last = "Paused, and NVML is let go of. Run this again once those GPUs answer"
        raise DynaPowerError("\n".join([*problems, last]))


def resume(as_json: AsJson = False) -> None:
    """End a pause, and take up the jobs that are running."""
    answer = Client(timeout_s=_PATIENCE_S).call("POST", "/v1/resume")
    if as_json:
        print_json(answer)
    else:
        print(f"Running, with {answer['gpus']} GPU(s) and {answer['jobs']} job(s).")
