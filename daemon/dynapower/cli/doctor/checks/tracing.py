"""From end to end: kernels run on an idle GPU, and the probe reports them as that GPU's."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from dynapower.cli.doctor.finding import Finding, Level, fault, named, ok, skipped, warning
from dynapower.cli.doctor.idleness import has_company, uuids_with_jobs, why_not_idle
from dynapower.cli.doctor.survey import Survey
from dynapower.cli.injection import INJECTION
from dynapower.defaults import PROBE
from dynapower.errors import DynaPowerError
from dynapower.gpu import cuda
from dynapower.gpu.cuda_kernel import KERNEL
from dynapower.gpu.interface import Gpu, GpuError
from dynapower.kernels.listener import Listener
from dynapower.kernels.wire import Batch, StoodDown

# From the first kernel. The probe sends five times a second.
BATCH_WITHIN_S = 10.0

_WHEN_IDLE = "Run this again when a GPU is idle."
_OTHER = "Name another libcupti, no newer than the driver, in daemon.cupti_dir."
_OR_OFF = "Until then, set `probe: false` under `global:`."


def check(survey: Survey) -> Iterator[Finding]:
    if not survey.cupti or not os.path.lexists(PROBE):
        yield skipped("A trial needs a GPU, the probe and a libcupti.")
        return
    try:
        with_jobs = uuids_with_jobs(survey)
    except DynaPowerError as error:
        yield skipped(f"No kernel was run: {error}.")
        return
    gpu = next((each for each in survey.gpus if not why_not_idle(each, with_jobs)), None)
    if gpu is None:
        yield skipped("No kernel was run: no GPU is idle.", _WHEN_IDLE)
        return
    finding = _trial(gpu, "", survey.cupti_folders)
    if finding.level is not Level.WARNING:
        yield finding
    elif (with_own := _trial(gpu, survey.cupti, [])).level is Level.OK:
        yield warning(
            f"Kernels ran on {named(gpu.info)}, and were seen only when the program brought its "
            f"own libcupti, as PyTorch does. {finding.text}",
            "Have other programs traced by linking them to libcupti, or preloading it.",
        )
    else:
        yield from dict.fromkeys([finding, with_own])


def _trial(gpu: Gpu, brought_cupti: str, cupti_folders: list[str]) -> Finding:
    heard: list[Batch | StoodDown] = []
    # A socket's path must be short, and TMPDIR's need not be.
    with TemporaryDirectory(prefix="dynapower-", dir="/tmp") as folder:
        path = Path(folder, "probe.sock")
        variables = {
            INJECTION: str(PROBE),
            "DYNAPOWER_PROBE_SOCKET": str(path),
            "DYNAPOWER_CUPTI_PATH": ":".join(cupti_folders),
        }
        with (
            closing(Listener(path, lambda _: True, lambda *got: heard.append(got[-1]))) as listener,
            cuda.light_load(gpu.info.uuid, brought_cupti, variables) as load,
        ):
            try:
                return _watch(gpu, load, listener, heard)
            except GpuError as error:
                why = f"Kernels failed on {named(gpu.info)} with the probe injected: {error}."
                return fault(why, f"See whether any CUDA program runs there. {_OTHER} {_OR_OFF}")


def _watch(
    gpu: Gpu, load: cuda.Errand, listener: Listener, heard: list[Batch | StoodDown]
) -> Finding:
    name, started_s = named(gpu.info), time.monotonic()
    while time.monotonic() < started_s + BATCH_WITHIN_S:
        listener.poll(0.05)
        if has_company(gpu.read()):
            return skipped(f"A process came to {name} during the trial.", _WHEN_IDLE)
        if (answer := load.poll(0)) is None:
            started_s = time.monotonic()
            continue
        for message in heard:
            if isinstance(message, StoodDown):
                cure = "Stop that tool, and run this again." if message.is_profiled else _OTHER
                return warning(f"The probe stood down: {message.reason}.", cure)
            if not any(kernel.name == KERNEL for kernel in message.usage):
                continue
            if message.gpu_uuid != gpu.info.uuid:
                why = f"Kernels on {gpu.info.uuid} were reported as those of {message.gpu_uuid}."
                return fault(why, f"Report this, with your driver's version. {_OR_OFF}")
            # One that the probe tried and turned down stays loaded.
            cupti = "one of " * (len(answer["cuptis"]) > 1) + ", ".join(answer["cuptis"])
            return ok(f"Kernels ran on {name}, and came under its UUID through {cupti}.")
    why = f"Kernels ran on {name}, and the probe said nothing within {BATCH_WITHIN_S:g} s."
    return fault(why, f"{_OTHER} {_OR_OFF}")
