"""Compiles the stand-ins and the test programs against the headers in NVIDIA's wheels."""

import os
import shlex
import subprocess
from importlib.metadata import files
from pathlib import Path

HERE = Path(__file__).parent
FLAGS = "-std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Wshadow -pthread"
CUPTI = "libcupti.so.13"


def nvidias_headers():
    return next(f for f in files("nvidia-cuda-cupti") if f.name == "cupti.h").locate().parent


def compile_program(output, source, *flags):
    compiler = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS.split()]
    compiler += ["-isystem", nvidias_headers(), *shlex.split(os.environ.get("CFLAGS", ""))]
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([*compiler, "-o", output, HERE / source, *flags], check=True)
    return output


def compile_library(output, source, *flags):
    # As in NVIDIA's libraries, calls within one do not go through the loader.
    shared = ["-shared", "-fPIC", f"-Wl,-soname,{output.name}", "-Wl,-Bsymbolic-functions"]
    return compile_program(output, source, *shared, *flags)


def build_cuda(folder, *flags):
    cuda = compile_library(folder / "libcuda.so.1", "cuda.c", "-ldl", "-lm", *flags)
    compile_library(folder / CUPTI, "cupti.c", cuda, *flags)
    return cuda


def build_awkward(folder, *flags):
    """The awkward program, and a profiler for it to load, beside what `build_cuda` made."""
    cuda = folder / "libcuda.so.1"
    # Bound at once and then sealed, as PyTorch's libraries are.
    sealed = ["-Wl,-z,now", "-Wl,-z,relro"]
    compile_library(folder / "profiler.so", "profiler.c", folder / CUPTI, cuda, *sealed, *flags)
    return compile_program(folder / "awkward", "awkward.c", cuda, "-ldl", *flags)


def build(folder):
    compile_library(folder / "libnvidia-ml.so.1", "nvml.c")
    compile_program(folder / "replay", "replay.c", build_cuda(folder))
    return folder
