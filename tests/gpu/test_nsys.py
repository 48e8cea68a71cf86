"""The probe under Nsight Systems."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.gpu.jobs import wheel_cuptis
from tests.gpu.settings import IS_REHEARSAL, LINGER_S
from tests.standins.rig import step


def kernels_in(profile):
    with closing(sqlite3.connect(profile.with_suffix(".sqlite"))) as database:
        try:
            query = "SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL"
            return database.execute(query).fetchone()[0]
        except sqlite3.OperationalError:  # with no kernels, there is no table
            return 0


def test_nsys_gets_its_kernels_and_the_probe_keeps_out(run, replay, folder, figures):
    if IS_REHEARSAL or not shutil.which("nsys"):
        pytest.skip("needs nsys on the PATH, and a real GPU")

    def profile(name, **how):
        flags = ["--trace=cuda", "--sample=none", "--cpuctxsw=none", "--export=sqlite"]
        job = [replay, 1, step("spin", 0.5), f"pause:{round(LINGER_S * 1e6)}"]
        outcome = run(["nsys", "profile", *flags, f"--output={folder / name}", *job], **how)
        figures[f"kernels_{name}"] = kernels_in(folder / name)
        return outcome

    profile("alone", has_probe=False)
    if not figures["kernels_alone"]:
        pytest.skip("nsys sees no kernels here, even without the probe")
    beside = profile("beside_the_probe", **wheel_cuptis())
    # nsys may put its own library in CUDA_INJECTION64_PATH, and then the daemon hears nothing.
    figures["probe"] = "stood down" if beside.desk.stand_downs else "sent nothing"
    assert (beside.done, figures["kernels_beside_the_probe"]) == (1000, figures["kernels_alone"])
    assert not beside.desk.batches
    assert all(message.is_profiled for message in beside.desk.stand_downs)
