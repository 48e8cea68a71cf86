"""`dynapower policy explain`."""

import os
import re
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from dynapower.cli.client import Client, Refused
from dynapower.cli.console import AsJson, ConfigOption, config_path, print_json, say
from dynapower.defaults import CONFIG
from dynapower.errors import DynaPowerError
from dynapower.text import printable


def _fact(about: str, metavar: str = "NAME") -> Any:
    return typer.Option(metavar=metavar, help=about, show_default=False)


def explain(
    job: Annotated[
        str | None,
        typer.Argument(metavar="[JOB]", help="A job that runs on this node.", show_default=False),
    ] = None,
    user: Annotated[str | None, _fact("[default: you]")] = None,
    account: Annotated[str | None, _fact("Its Slurm account.")] = None,
    partition: Annotated[str | None, _fact("Its partition.")] = None,
    qos: Annotated[str | None, _fact("Its QOS.")] = None,
    gpu: Annotated[str | None, _fact("As nvidia-smi names it.", "MODEL")] = None,
    application: Annotated[str | None, _fact("Its name, or its program.")] = None,
    policy: Annotated[str | None, _fact("The policy that it asks for.")] = None,
    comment: Annotated[str | None, _fact("Such as dynapower:eco,deadline=6h.", "TEXT")] = None,
    config_file: ConfigOption = None,
    as_json: AsJson = False,
) -> None:
    """Show which policy a job gets, and why: a running one, or one that the options describe."""
    described = {"user": user, "account": account, "partition": partition, "qos": qos, "gpu": gpu}
    described |= {"application": application, "policy": policy, "comment": comment}
    given = {key: text for key, text in described.items() if text is not None}
    if job and (given or config_file):
        raise DynaPowerError("a running job has its own facts. Give JOB, or else the options")
    if not (given or config_file):
        job = job or os.environ.get("DYNAPOWER_JOB") or os.environ.get("SLURM_JOB_ID")
    view = _of_running(job) if job else _of_described(given, config_path(config_file))
    if as_json:
        print_json(view)
        return
    lines = [f"Policy {view['policy']['name']}: {view['rule']}.", f"Why: {view['reason']}."]
    if view["is_bound"]:
        lines.append("The job may not do without a policy, so it can only ask for less power.")
    if view["is_provisional"]:
        lines.append("This may change once Slurm has answered, and its GPUs are identified.")
    lines += view["notices"]
    if view["passed_over"]:
        lines += ["Passed over:", *(f"  {each}" for each in view["passed_over"])]
    for line in lines:
        print(printable(line, 2000))


def _of_running(job: str) -> Any:
    if not re.fullmatch(r"(run-)?[0-9]{1,20}", job):
        problem = f"{printable(job, 50)!r} is not a job's id"
        if re.fullmatch(r"[0-9]+[_+][0-9]+", job):
            raise DynaPowerError(
                f"{problem}. Each part has its own, which `dynapower status` shows"
            )
        raise DynaPowerError(f"{problem}. To ask about a policy, use --policy NAME")
    try:
        return Client().call("GET", f"/v1/jobs/{job}/explanation")
    except Refused as error:
        cure = "Run this on one of its nodes, or describe it with --partition and the like"
        raise DynaPowerError(f"{error}. {cure}") from error


def _of_described(given: dict[str, str], path: Path | None) -> Any:
    from dynapower.api.access import user_name
    from dynapower.api.views import choice_view
    from dynapower.policy.asks import asked_in
    from dynapower.policy.config import load_config
    from dynapower.policy.facts import JobFacts
    from dynapower.policy.matching import choose

    config = load_config(path)
    if path is None:
        say(f"there is no {CONFIG} here, so only the built-in policies are known. See --config")
    left_out = (key for key in ("account", "partition", "qos", "gpu") if key not in given)
    if wanted := [f"--{key}" for key in left_out if config.tests(key)]:
        say(f"the site's rules look at more than was given. Add {', '.join(wanted)} to be sure")
    typed = asked_in(given.get("comment", ""))
    requested = typed.pop("policy", None)
    facts = JobFacts(
        given["user"] if "user" in given else user_name(os.getuid()),
        given.get("account", ""),
        given.get("partition", ""),
        given.get("policy", requested),
        given.get("application", ""),
        figures=typed,
        qos=given.get("qos", ""),
        gpu_models=(given.get("gpu", ""),),
    )
    return choice_view(choose(config, facts, time.time()))
