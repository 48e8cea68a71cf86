"""What a command does on one node, and what that node reports."""

import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from dynapower.cli.client import Client, Refused, Unreachable

# A job that has just started waits this long for the daemon to hear of its QOS and GPUs.
SETTLE_WITHIN_S = 3.0

State = Literal[
    "ok", "paused", "disabled", "no_daemon", "no_gpu", "unreached", "no_effect", "mistaken"
]


class Errand(NamedTuple):
    act: Literal["show", "ask", "withdraw", "phase"]
    asks: dict[str, str] | None = None
    # None leaves the phase to the kernels.
    phase: str | None = None


class Report(NamedTuple):
    """It crosses from node to node as JSON, and `--json` prints it."""

    node: str
    job_id: str
    state: State
    policy: str | None = None
    rule: str | None = None
    named_phase: str | None = None
    energy_j: float | None = None
    notices: Sequence[str] = ()

    @property
    def has_job(self) -> bool:
        return self.state not in ("disabled", "no_daemon", "no_gpu", "unreached")


def carry_out(errand: Errand, job_id: str, node: str) -> Report:
    client, report = Client(), Report(node, job_id, "no_daemon")
    try:
        status = client.call("GET", "/healthz")["status"]
        if status == "disabled":
            return report._replace(state="disabled")
        try:
            report = report._replace(state="paused" if status == "paused" else "ok")
            return _described(client, report, errand, _act(client, errand, job_id))
        except Refused as error:
            if error.status == 404:
                return report._replace(state="no_gpu")
            is_mistake = error.status == 422 and not _is_a_phase_elsewhere(client, errand)
            why = str(error).removeprefix("the daemon refused: ").rstrip(".")
            why = why[:1].upper() + why[1:] + "." * (not why.endswith("?"))
            return report._replace(state="mistaken" if is_mistake else "no_effect", notices=[why])
    except (Refused, Unreachable):
        return report._replace(state="no_daemon")


def _act(client: Client, errand: Errand, job_id: str) -> list[str]:
    route = f"/v1/jobs/{job_id}"
    if errand.act == "ask":
        return list(client.call("PATCH", f"{route}/asks", errand.asks)["notices"])
    if errand.act == "withdraw":
        client.call("DELETE", f"{route}/asks")
    elif errand.act == "phase":
        client.call("PUT", f"{route}/phase", {"name": errand.phase})
    return []


def _described(client: Client, report: Report, errand: Errand, notices: list[str]) -> Report:
    route = f"/v1/jobs/{report.job_id}"
    choice = client.call("GET", f"{route}/explanation")
    if errand.act == "ask" and report.state == "ok" and choice["is_provisional"]:
        choice = _settled(client, route)
        notices = _act(client, errand, report.job_id)
    job = client.call("GET", route)
    if errand.act == "show":
        notices = [*choice["notices"], *(f"Ignored {k}: {v}." for k, v in job["ignored"].items())]
    if errand.act in ("ask", "show"):
        if choice["is_provisional"]:
            notices.append("This may change once the daemon knows the job's QOS and GPUs.")
        if not job["uuids"]:
            notices += job["notices"]
    return report._replace(
        policy=job["policy"],
        rule=choice["rule"],
        named_phase=job.get("named_phase"),
        energy_j=job.get("energy_j"),
        notices=notices,
    )


def _settled(client: Client, route: str) -> Any:
    deadline_s = time.monotonic() + SETTLE_WITHIN_S
    while True:
        time.sleep(0.2)
        choice = client.call("GET", f"{route}/explanation")
        if not choice["is_provisional"] or time.monotonic() > deadline_s:
            return choice


def _is_a_phase_elsewhere(client: Client, errand: Errand) -> bool:
    """Then the name is no slip, and the site may have kept the job from that policy."""
    if errand.phase is None:
        return False
    phases = (phase for each in client.call("GET", "/v1/policies") for phase in each["phases"])
    return errand.phase.lower() in (phase["name"].lower() for phase in phases)
