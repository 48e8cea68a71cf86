"""Compiles the stand-ins and the test program against the headers in NVIDIA's wheels."""

import os
import shlex
import subprocess
from importlib.metadata import files
from pathlib import Path

HERE = Path(__file__).parent
FLAGS = "-std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Wshadow -pthread"


def build(folder):
    include = next(f for f in files("nvidia-cuda-cupti") if f.name == "cupti.h").locate().parent
    compiler = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS.split(), "-isystem", include]
    compiler += shlex.split(os.environ.get("CFLAGS", ""))

    def library(source, soname, *needs):
        shared = ["-shared", "-fPIC", f"-Wl,-soname,{soname}"]
        subprocess.run(
            [*compiler, *shared, "-o", folder / soname, HERE / source, *needs], check=True
        )

    cuda = folder / "libcuda.so.1"
    library("nvml.c", "libnvidia-ml.so.1")
    library("cuda.c", cuda.name, "-ldl", "-lm")
    library("cupti.c", "libcupti.so.13", cuda)
    subprocess.run([*compiler, "-o", folder / "replay", HERE / "replay.c", cuda], check=True)
    return folder
