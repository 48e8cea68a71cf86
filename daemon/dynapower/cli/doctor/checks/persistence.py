"""Persistence mode is on."""

from collections.abc import Iterator

from dynapower.cli.doctor.finding import Finding, named, ok, skipped, warning
from dynapower.cli.doctor.survey import Survey


def check(survey: Survey) -> Iterator[Finding]:
    known = [gpu.info for gpu in survey.gpus if gpu.info.is_persistent is not None]
    if not known:
        yield skipped("No GPU reports its persistence mode.")
    elif off := [info for info in known if not info.is_persistent]:
        yield warning(
            f"{named(*off)}: persistence mode is off, so the driver may unload while the daemon "
            "is paused or stopped, and forget your site's own limits.",
            "Run `nvidia-smi -pm 1`, and have nvidia-persistenced turn it on at boot.",
        )
    else:
        yield ok("Persistence mode is on.")
