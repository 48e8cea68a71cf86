"""The variables that `make test-gpu` takes. docs/hardware.md describes them."""

import os
import shutil
import sys
from pathlib import Path

from tests.support.needs import ROOT

RUN_S = float(os.environ.get("GPU_RUN_S") or 3)
REPEATS = int(os.environ.get("GPU_REPEATS") or 3)
SOAK_S = float(os.environ.get("GPU_SOAK_S") or 60)
KIT = Path(os.environ.get("GPU_KIT") or ROOT / "gpu-kit").absolute()
REPORT = Path(os.environ.get("GPU_REPORT") or ROOT / "build" / "gpu-report.json")
TORCH_PYTHON = os.environ.get("TORCH_PYTHON") or shutil.which("python3") or sys.executable

IS_REHEARSAL = "STANDIN_STATE" in os.environ
# How long a program waits before it exits, so that its last records are sent.
LINGER_S = 0.7 if IS_REHEARSAL else 2.0
