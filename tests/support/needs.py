"""Skips a test when the machine lacks something. With DYNAPOWER_NO_SKIPS=1, fails it instead."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MEASURED_DATA = Path(os.environ.get("DYNAPOWER_DATA") or ROOT.parent / "shared" / "data")


def need(is_there, what):
    __tracebackhide__ = True
    if not is_there:
        (pytest.fail if os.environ.get("DYNAPOWER_NO_SKIPS") else pytest.skip)(f"needs {what}")


def need_root():
    __tracebackhide__ = True
    need(os.geteuid() == 0, "root")


def need_program(name):
    __tracebackhide__ = True
    path = shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    need(path, f"the program {name}")
    return path


def need_data(name):
    __tracebackhide__ = True
    need((MEASURED_DATA / name).exists(), f"the measured data {name}, in DYNAPOWER_DATA")
    return MEASURED_DATA / name
