"""The probe is there, loads on this node, and is open to job owners."""

import os
from collections.abc import Iterator

from dynapower.cli.doctor.finding import Finding, fault, ok, or_else, skipped
from dynapower.cli.doctor.reach import barrier
from dynapower.cli.doctor.survey import Survey
from dynapower.defaults import PROBE
from dynapower.gpu import cuda
from dynapower.gpu.interface import GpuError

_REBUILD = "Install DynaPower again on this node, or on one with the same glibc and processor."


def check(survey: Survey) -> Iterator[Finding]:
    if not survey.wants_probe:
        yield skipped("The configuration turns the probe off.")
        return
    if not os.path.lexists(PROBE):
        yield fault(f"{PROBE} is missing, so no job's kernels are seen.", _REBUILD)
        return
    try:
        cuda.library_path(str(PROBE), "InitializeInjection")
    except GpuError as error:
        yield fault(f"The probe does not load: {error}.", _REBUILD)
        return
    yield from or_else(barrier("the probe", PROBE, "r"), ok(f"{PROBE} loads."))
