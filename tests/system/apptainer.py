"""A real Apptainer, and an image with a root of its own, made from this machine's programs."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.needs import need, need_program
from tests.system.cluster import USER

PYTHON = Path(sys.executable).resolve()


class Apptainer:
    """`libraries` has the stand-ins. The image gets `replay`, but neither libcuda nor libcupti."""

    def __init__(self, folder, libraries):
        self.program = Path(need_program("apptainer"))
        settings = _output(self.program, "buildcfg")
        version = re.search(r"^PACKAGE_VERSION=(\d+)\.(\d+)", settings, re.MULTILINE)
        need(tuple(map(int, version.groups())) >= (1, 4), "Apptainer 1.4 or later")
        self.conf = Path(re.search(r"^APPTAINER_CONFDIR=(.*)", settings, re.MULTILINE)[1])
        self.image, self._driver = folder / "image", libraries / "libcuda.so.1"
        self._build(libraries)

    def private_conf(self, folder):
        """A copy of its configuration to mount over `conf`, in which `--nv` finds the stand-in."""
        copy = shutil.copytree(self.conf, folder / "apptainer")
        (copy / "nvliblist.conf").write_text(f"{self._driver}\n{shutil.which('true')}\n")
        return copy

    def variables(self, rig):
        """What takes the place of the GPUs' device files. The machine's /tmp, which may hold the
        checkout, stays out."""
        return {
            "APPTAINER_BIND": f"{rig.state}:/gpus,{rig.state}.users:/gpus.users",
            "APPTAINERENV_STANDIN_STATE": "/gpus",
            "APPTAINER_NO_MOUNT": "tmp,home,cwd",
            "APPTAINER_PWD": "/",
        }

    def _build(self, libraries):
        for name in ("bin", "dev", "etc", "proc", "run", "sys", ".singularity.d/env"):
            (self.image / name).mkdir(parents=True)
        for name in ("passwd", "group", "hosts", "resolv.conf", "localtime"):
            (self.image / "etc" / name).touch()
        (self.image / ".singularity.d/env/99-base.sh").write_text(
            "export LD_LIBRARY_PATH=/.singularity.d/libs\n"
        )
        programs = [*map(shutil.which, ("sh", "env")), libraries / "replay"]
        for program in programs:
            shutil.copy(program, self.image / "bin")
        # The probe asks for the last two, which a glibc since 2.34 keeps beside libc.
        needed = _libraries_of(*programs, self._driver, PYTHON)
        (libc,) = (path for path in needed if path.name == "libc.so.6")
        for path in (*needed, PYTHON, *map(libc.with_name, ("libdl.so.2", "libpthread.so.0"))):
            copy = self.image / path.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        for path in (self.image, *self.image.rglob("*")):
            os.chown(path, USER.pw_uid, USER.pw_gid)


def python_in(image):
    """The words after `apptainer exec` that run our Python, with only its standard library."""
    return f"--bind {sysconfig.get_path('stdlib')} {image} {PYTHON} -S"


def _libraries_of(*programs):
    listed = _output("ldd", *programs)
    return {Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listed)}


def _output(*command):
    environ = {"PATH": os.environ["PATH"]}
    return subprocess.run(command, env=environ, capture_output=True, text=True, check=True).stdout
