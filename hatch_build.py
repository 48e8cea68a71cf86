"""Compiles the probe when the package is built, against the headers in NVIDIA's wheels."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib.metadata import files
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROBE = "daemon/dynapower/libdynapower_probe.so"
FLAGS = "-std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -fPIC -fvisibility=hidden -shared"
# Where these were before glibc 2.34 moved them into libc. Linking to empty libraries of the old
# names has the probe load those, and ask for no symbol version that glibc 2.28 lacks.
OLD_HOMES = {
    "libdl.so.2": "dladdr1 dlclose dlerror dlinfo dlopen dlsym",
    "libpthread.so.0": "pthread_create pthread_detach pthread_sigmask",
}


def compile_probe(root: Path, output: Path, flags: Sequence[str] = ()) -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    header = next(f for f in files("nvidia-cuda-cupti") or () if f.name == "cupti.h")
    with tempfile.TemporaryDirectory() as scratch:
        for soname, functions in OLD_HOMES.items():
            source = "".join(f"void {name}(void) {{}}\n" for name in functions.split())
            stub = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{soname}", "-o", soname]
            command = [*compiler, *stub, "-xc", "-"]
            subprocess.run(command, input=source, text=True, cwd=scratch, check=True)
        command = [
            *compiler,
            *FLAGS.split(),
            *shlex.split(os.environ.get("CFLAGS", "")),
            *flags,
            *("-isystem", str(Path(header.locate()).parent), "-o", str(output)),
            *sorted(str(source) for source in (root / "daemon/probe").glob("*.c")),
            # The probe's thread outlives any dlclose.
            *("-Wl,-z,nodelete", "-Wl,-z,defs"),
            *(str(Path(scratch, soname)) for soname in OLD_HOMES),
        ]
        subprocess.run(command, check=True)


class ProbeBuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            compile_probe(Path(self.root), Path(self.root, PROBE))
        except FileNotFoundError as error:
            cure = "Install gcc, or name a compiler in CC"
            raise SystemExit(
                f"The probe needs a C compiler: {error.filename} is missing. {cure}"
            ) from error
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["artifacts"].append(PROBE)
