"""`dynapower history`."""

import time
from typing import Annotated
from urllib.parse import urlencode

import typer

from dynapower.cli.client import Client
from dynapower.cli.console import AsJson, print_json
from dynapower.text import printable


def history(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="[default: any]")] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most this many.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show your jobs that have ended on this node, newest first."""
    query = {"limit": limit} | ({"job_id": printable(job)} if job else {})
    jobs = Client().call("GET", f"/v1/history?{urlencode(query)}")
    if as_json:
        print_json(jobs)
        return
    for each in jobs:
        first, *rest = each["summary"] or [f"Job {each['id']}, policy {each['policy']}."]
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each["ended_at_s"]))
        print(f"{when}  {printable(first, 500)}")
        for line in rest:
            print(f"{'':{len(when)}}  {printable(line, 500)}")
    if not jobs:
        print("No such job of yours has ended on this node.")
