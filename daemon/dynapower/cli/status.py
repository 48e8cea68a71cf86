"""`dynapower status`."""

from typing import Any

from dynapower.cli.client import Client
from dynapower.cli.console import AsJson, print_json, print_table, say, shown
from dynapower.text import printable

SHOWN_KERNELS = 5
_AT_REST = {
    "paused": "Run `dynapower resume`",
    "disabled": "Remove the file `disabled` beside the configuration",
}


def status(as_json: AsJson = False) -> None:
    """Show each GPU's limit and the reason for it, and your jobs on this node."""
    client = Client()
    gpus, jobs = client.call("GET", "/v1/gpus"), client.call("GET", "/v1/jobs")
    health = client.call("GET", "/healthz")
    if health["status"] in _AT_REST:
        say(f"{health['status']}: no GPU is changed or read. {_AT_REST[health['status']]}")
    for problem in health["problems"]:
        say(problem)
    if not health["is_config_good"]:
        say("the last reload was refused, so an older file is in use. Run `dynapower policy check`")
    if as_json:
        print_json({"status": health["status"], "gpus": gpus, "jobs": jobs})
        return
    if gpus:
        print_table(
            ("GPU", "MODEL", "POWER", "LIMIT", "FOUND", "TEMP", "JOB", "WHY"), map(_row, gpus)
        )
    for job in jobs:
        print()
        for line in job["summary"] or [f"Job {job['id']}, policy {job['policy']}."]:
            print(printable(line, 500))
        for kernel in job["gpus"][0]["kernels"][:SHOWN_KERNELS] if job["gpus"] else ():
            size = f"<<<{kernel['blocks']}, {kernel['threads']}>>>"
            print(f"  {kernel['share']:4.0%}  {printable(kernel['name'], 80)} {size}")


def _row(gpu: dict[str, Any]) -> list[object]:
    watts = (gpu.get(key) for key in ("power_w", "power_limit_w", "found_power_limit_w"))
    return [
        gpu["index"],
        gpu["name"],
        *(shown(value, ".0f", " W") for value in watts),
        shown(gpu.get("temperature_c"), ".0f", " C"),
        ",".join(gpu["job_ids"]) or "-",
        f"Failing: {gpu['problem']}" if "problem" in gpu else gpu["reason"],
    ]
