"""Compiles the probe when the package is built, against the headers in NVIDIA's wheels."""

import os
import shlex
import subprocess
import sysconfig
from importlib.metadata import files
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROBE = "daemon/dynapower/libdynapower_probe.so"
FLAGS = "-std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -fPIC -fvisibility=hidden -shared -pthread"


class ProbeBuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        header = next(f for f in files("nvidia-cuda-cupti") or () if f.name == "cupti.h")
        command = [
            *shlex.split(os.environ.get("CC", "cc")),
            *FLAGS.split(),
            *shlex.split(os.environ.get("CFLAGS", "")),
            *("-isystem", str(Path(header.locate()).parent), "-o", PROBE),
            *sorted(str(source) for source in Path(self.root, "daemon/probe").glob("*.c")),
            # The probe's thread outlives any dlclose.
            *("-Wl,-z,nodelete", "-Wl,-z,defs", "-ldl"),
        ]
        try:
            subprocess.run(command, cwd=self.root, check=True)
        except FileNotFoundError as error:
            cure = "Install gcc, or name a compiler in CC"
            raise SystemExit(
                f"The probe needs a C compiler: {command[0]} is missing. {cure}"
            ) from error
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["artifacts"].append(PROBE)
