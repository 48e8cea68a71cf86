"""GROMACS's phases on the stand-ins, with the real daemon and probe and no call from the job."""

import shutil

import pytest

from tests.standins.rig import step
from tests.support import gromacs
from tests.support.waiting import wait_for


def pass_through(site, gpu, limits_w):
    def state():
        policies = [job["policy"] for job in site.get("/v1/jobs")]
        return policies, site.get("/v1/gpus")[0].get("phase"), gpu.limit_w

    for phase, limit_w in limits_w.items():
        wanted = (["gromacs_policy"], phase, limit_w)
        wait_for(lambda wanted=wanted: state() == wanted, 30)
    return site.get("/v1/jobs")[0]


@pytest.mark.parametrize("options", [("--policy", "gromacs_policy"), ()])
def test_a_traced_gmx_moves_through_its_phases(site, rig, folder, options):
    site.configure(gromacs.SITE, [gromacs.POLICY])
    gmx = gromacs.install_gmx(rig, folder, start_s=4, loop_s=1.5, after_s=60)
    run = site.start().spawn("dynapower", "run", *options, "--gpus", "0", "--", gmx, "mdrun")
    assert pass_through(site, rig.gpus[0], gromacs.LIMITS_W)["is_traced"]
    run.terminate()
    wait_for(lambda: rig.limits_w == [600] * 4)


def test_a_script_is_under_the_policy_from_its_gmx_until_another_program(site, rig, folder):
    site.configure(gromacs.SITE, [gromacs.POLICY])
    gmx = gromacs.install_gmx(rig, folder, "gmx_mpi", start_s=0, loop_s=8, after_s=6)
    other, script = shutil.copy(rig.replay, folder / "other"), folder / "script"
    script.write_text(f"{gmx} mdrun\nexec {other} 1 {step('triad', 1)} pause:60000000\n")
    run = site.start().spawn("dynapower", "run", "--gpus", "0", "--", "sh", script)
    assert not pass_through(site, rig.gpus[0], {"main_loop": 500, "analysis": 300})["is_traced"]
    wait_for(lambda: rig.gpus[0].limit_w == 450, 30)
    assert site.get("/v1/jobs")[0]["policy"] == "default"
    run.terminate()
    wait_for(lambda: rig.limits_w == [600] * 4)
