"""Rehearses tests/gpu on the stand-ins, so that it still works when it first meets a GPU."""

import json
import subprocess
import sys

from tests.support.needs import ROOT
from tests.support.site import clean_environment

CHECKS = [f"tests/gpu/test_{name}.py" for name in ("telemetry", "probe", "python", "nsys")]


def test_the_checks_pass_change_no_setting_and_never_claim_a_real_gpu(rig, folder):
    report = folder / "report.json"
    brief = {"GPU_RUN_S": "0.1", "GPU_REPEATS": "1", "GPU_SOAK_S": "1.5"}
    places = {"GPU_REPORT": str(report), "GPU_KIT": str(folder / "no-kit")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *CHECKS],
        cwd=ROOT,
        env=clean_environment() | rig.environment | brief | places,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [gpu.writes for gpu in rig.gpus] == [0] * len(rig.gpus)
    assert "Figures from the stand-ins, not from a GPU" in done.stdout

    written = json.loads(report.read_text())
    assert (written["source"], written["gpu"]) == ("stand-ins", "Stand-in H100")
    checks = written["checks"]
    for name, check in checks.items():
        needs_a_gpu = any(word in name for word in ("nvcc", "nsys", "deadlock"))
        assert check["outcome"] == ("skipped" if needs_a_gpu else "passed"), name
    reported = checks["every_kernel_is_reported[driver]"]["figures"]
    assert reported["cupti"].isdigit()
    assert abs(reported["duration_of_500_us_kernel_s"] - 500e-6) < 1e-6
