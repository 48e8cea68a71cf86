"""Builds the two test programs. As a command, it puts them in the folder that it is given."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.standins.build import build as build_standins

PROGRAMS = Path(__file__).with_name("programs")


def find_nvcc():
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    return shutil.which("nvcc") or shutil.which("nvcc", path=toolkit / "bin")


def build_spin(nvcc, folder):
    """With machine code for every family of GPU, since an older driver cannot read newer PTX."""
    flags = ["-O2", "-arch=all-major", "-Wno-deprecated-gpu-targets"]
    subprocess.run([nvcc, *flags, "-o", folder / "spin", PROGRAMS / "spin.cu"], check=True)
    return folder / "spin"


def build_replay(folder):
    """It links against the stand-in driver, which is left behind so that it finds the real one."""
    with tempfile.TemporaryDirectory() as scratch:
        return Path(shutil.copy(build_standins(Path(scratch)) / "replay", folder))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    build_replay(folder)
    if nvcc := find_nvcc():
        build_spin(nvcc, folder)
    else:
        print("No nvcc here: its checks will run only on a node that has one.", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
