"""Builds the plugin as a site does, and a small Slurm to run it under the sanitizers."""

import os
import shlex
import subprocess
from pathlib import Path

from tests.support.needs import ROOT, need, need_program

SOURCES = ROOT / "slurm/spank"
HERE = Path(__file__).parent


def need_headers():
    need(Path("/usr/include/slurm/spank.h").exists(), "Slurm's headers, from libslurm-dev")


def make(*arguments, folder=SOURCES):
    need_headers()
    command = [need_program("make"), "-C", folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def build_plugin(folder, *settings):
    """Gives the file. In plugstack.conf it needs `hook=`."""
    done = make(f"PLUGIN={folder / 'spank_dynapower.so'}", *settings)
    assert (done.returncode, done.stderr) == (0, "")
    return folder / "spank_dynapower.so"


def compile_with_spank(output, *arguments):
    need_headers()
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, "-D_GNU_SOURCE", "-o", output, *arguments], check=True)
    return output
