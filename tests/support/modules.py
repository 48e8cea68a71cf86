"""The module, installed as pip lays it out, and a shell that has real Lmod."""

import shutil
from pathlib import Path

from tests.support.needs import ROOT, need, need_program
from tests.support.site import SCRIPTS

LMOD = Path("/usr/share/lmod/lmod/init")


def install_module(prefix):
    """Gives the folder for MODULEPATH."""
    need(LMOD.is_dir(), "Lmod")
    need_program("tclsh")
    deploy = shutil.copytree(ROOT / "deploy", prefix / "share/dynapower/deploy")
    if not (prefix / "bin").exists():
        (prefix / "bin").symlink_to(SCRIPTS)
    return deploy / "modulefiles"
