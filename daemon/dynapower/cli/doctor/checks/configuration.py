"""The configuration is there and valid."""

from collections.abc import Iterator

from dynapower.cli.doctor.finding import Finding, fault, ok, warning
from dynapower.cli.doctor.survey import Survey
from dynapower.defaults import CONFIG


def check(survey: Survey) -> Iterator[Finding]:
    config, path = survey.config, survey.config_file
    if config is None:
        for problem in survey.config_problem.splitlines():
            yield fault(problem, "Correct it, and try it with `dynapower policy check`.")
        return
    if path is None:
        cure = "Copy share/dynapower/deploy/config.yaml there: the systemd unit needs it."
        yield warning(f"There is no {CONFIG}, so the defaults hold.", cure)
    else:
        yield ok(f"{path} is valid. A job with no policy gets {config.default_policy.name}.")
    for doubt in config.doubts():
        yield warning(f"{doubt}.", f"Correct {path}, unless that is meant.")
