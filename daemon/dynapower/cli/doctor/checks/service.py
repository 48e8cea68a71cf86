"""The daemon runs, and is well."""

import os
from collections.abc import Iterator
from pathlib import Path

from dynapower.cli.doctor.finding import Finding, fault, ok, warning
from dynapower.cli.doctor.survey import Survey
from dynapower.cli.gpu_words import by_gpu, override_in_brief
from dynapower.defaults import CONFIG, DISABLED

_LOG = "`journalctl -u dynapower`"


def check(survey: Survey) -> Iterator[Finding]:
    switch = (survey.config_file or Path(CONFIG)).parent / DISABLED
    health, where = survey.health, survey.socket_path
    status = health.get("status") if health else None
    if is_disabled := os.path.lexists(switch):
        yield warning(f"{switch} turns the hooks and the daemon off.", "Remove it to turn them on.")
    if health is None:
        if survey.daemon_pid is not None:
            cure = f"Read {_LOG}, then run `systemctl restart dynapower`."
            yield fault(f"The daemon at {where} does not answer.", cure)
        elif not is_disabled:
            yield fault(f"Jobs run unmanaged: {survey.daemon_problem}.")
        return
    problems = [str(each) for each in health.get("problems", ())]
    if status == "ok":
        yield ok(f"The daemon at {where} is well.")
    elif status == "paused":
        yield warning("The daemon is paused, so jobs run unmanaged.", "Run `dynapower resume`.")
    elif status == "disabled":
        if not is_disabled:
            cure = "Remove the file `disabled` from beside the configuration that it reads."
            yield warning("The daemon is disabled, so jobs run unmanaged.", cure)
    elif not problems:
        yield fault(f"The daemon is {status}.", f"See `dynapower status` and {_LOG}.")
    for problem in problems:
        level = fault if status == "degraded" else warning
        yield level(f"The daemon says: {problem}", f"See `dynapower status` and {_LOG}.")
    if health.get("is_config_good") is False:
        cure = "Run `dynapower policy check && systemctl reload dynapower`."
        yield warning("The last reload was refused, so an older configuration is in use.", cure)
    if health.get("is_dry_run"):
        cure = "When the pilot is over, take global.dry_run out, and run `dynapower reload`."
        yield warning("This is a dry run: no GPU is changed, and no energy is saved.", cure)
    gpus = [gpu for gpu in survey.client().call("GET", "/v1/gpus") if "override" in gpu]
    for line in by_gpu((gpu["index"], override_in_brief(gpu["override"])) for gpu in gpus):
        cure = "To end it sooner, run `dynapower limit --clear`."
        yield warning(f"An override takes the policies' place on {line}.", cure)
