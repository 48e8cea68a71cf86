"""A job that brings no libcupti gets one that suits the driver. Only children ever load one."""

import os
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from dynapower.cli.doctor.finding import Finding, fault, ok, or_else, skipped, warning
from dynapower.cli.doctor.reach import barrier
from dynapower.cli.doctor.survey import Survey
from dynapower.gpu import cuda
from dynapower.gpu.interface import GpuError

# Those that the probe knows, best first, with the oldest driver that each starts on.
RELEASES = {"libcupti.so.13": 13000, "libcupti.so.12": 12000, "libcupti.so.11.8": 11080}
SYSTEM_FOLDERS = (f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}", "/usr/lib64", "/usr/lib")

_SYMBOL = "cuptiActivityEnable"
_UNTRACED = "Programs that bring none are steered without their kernels."


def check(survey: Survey) -> Iterator[Finding]:
    if not survey.wants_probe or not survey.gpus:
        yield skipped("With no GPU, or with the probe turned off, none is needed.")
        return
    try:
        version = cuda.driver_version()
    except GpuError as error:
        cure = "Install the driver's compute libraries, and run `ldconfig`."
        yield fault(f"libcuda does not work, so no CUDA job can run: {error}.", cure)
        return
    driver = f"the driver's CUDA {version // 1000}.{version % 1000 // 10}"
    names = [name for name, least in RELEASES.items() if least <= version]
    if not names:
        cure = "Install a driver for CUDA 11.8 or later."
        yield warning(f"No kernels are seen with {driver}: jobs are steered by NVML alone.", cure)
        return
    cure = f"Install the `cupti` extra, or set daemon.cupti_dir to a folder that has {names[0]}."
    for path in _files(survey, names):
        try:
            cuda.library_path(path, _SYMBOL)
        except GpuError as error:
            yield warning(f"{path} does not load: {error}.", cure)
            continue
        survey.cupti = path
        found = ok(f"A job that brings no libcupti is first offered {path}, for {driver}.")
        yield from or_else(barrier("libcupti", Path(path), "r"), found)
        return
    if cached := _known_to_ldconfig(names):
        cure = f"Copy {cached} to a folder of its own, and name that in daemon.cupti_dir."
    elif too_new := _files(survey, [name for name in RELEASES if name not in names]):
        cure = f"Update the driver, or set daemon.cupti_dir to a folder that has {names[0]}."
        yield warning(f"{too_new[0]} is too new for {driver}. {_UNTRACED}", cure)
        return
    yield warning(f"The probe finds no libcupti for {driver}. {_UNTRACED}", cure)


def _files(survey: Survey, names: list[str]) -> list[str]:
    """In the order of daemon/probe/search.c, for a program with no CUDA runtime of its own."""
    library_path = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *SYSTEM_FOLDERS]
    paths = (
        f"{folder}/{name}"
        for folders in (library_path, survey.cupti_folders)
        for name in names
        for folder in folders
        if folder.startswith("/")
    )
    return list(filter(os.path.exists, dict.fromkeys(paths)))


def _known_to_ldconfig(names: list[str]) -> str | None:
    """The probe does not look there, but such a file is the nearest cure."""
    for name in names:
        try:
            return cuda.library_path(name, _SYMBOL)
        except GpuError:
            continue
    return None
