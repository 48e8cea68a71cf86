"""GROMACS under a policy that only names its phases, in virtual time."""

from itertools import groupby

import pytest

from dynapower.api.lifecycle import SlurmJob
from dynapower.kernels.mix import Kernel
from dynapower.node.programs import Programs
from dynapower.node.tasks import Task
from dynapower.sim.machine import Device, Machine
from dynapower.sim.work import Activity, Launches, Stretch, in_turn, modelled_physics
from tests.support import gromacs
from tests.support.virtual_node import IDLE_W, OWNER, VirtualGpu, World

START_W, LOOP_W, AFTER_W = gromacs.LIMITS_W.values()


class Gpu(VirtualGpu):
    is_traced = True

    def read(self):
        activity = self.machine and self.machine.activity
        return super().read()._replace(utilization=0.7 * bool(activity and activity.launches))

    def tick(self):
        mixes = super().tick()
        return mixes if self.is_traced else ()


def stretch(seconds, *names):
    launches = [Launches(Kernel(name, 1, 1), 1000, 1 / len(names)) for name in names]
    return Stretch(Activity("", modelled_physics(590, IDLE_W, 0), launches), seconds)


def mdrun(*kernels):
    """With a pause for a checkpoint."""
    loop = stretch(30, *kernels or (gromacs.NONBONDED, *gromacs.PME))
    return [stretch(2), stretch(0.1, gromacs.DUMMY), stretch(10), loop, stretch(1.5), loop]


@pytest.fixture
def start(tmp_path):
    def start(*stretches, command=("gmx", "mdrun"), comment="", site=None, **policy):
        gpu, policies = Gpu(0), [gromacs.POLICY | policy]
        world = World(tmp_path, [gpu], site=gromacs.SITE | (site or {}), policies=policies)
        worlds.append(world)
        world.start_daemon()
        SlurmJob(uid=OWNER, gpus="0", comment=comment).start(world.node, "1")
        world.running["1"] = (gpu, OWNER)
        gpu.is_traced = world.node.start_task("1", Task(command=list(command)))
        program = in_turn(stretches, sum(each.work_s for each in stretches))
        gpu.machine = Machine(program, [Device(gpu.setting, "1")], world.clock.now_s)
        return world

    worlds = []
    yield start
    for world in worlds:
        world.kill()


def limits_w(world, seconds):
    seen = []
    for _ in range(round(seconds * 5)):
        world.run(0.2)
        seen.append(world.gpus[0].setting.limit_w)
    return [limit_w for limit_w, _ in groupby(seen)]


@pytest.mark.parametrize(
    ("how", "is_traced"),
    [
        ({}, True),
        ({"command": ["apptainer", "exec", "md.sif", "gmx_mpi", "mdrun"]}, True),
        ({"command": ["wrapper"], "comment": "dynapower:gromacs_policy"}, True),
        ({"probe": False}, False),
        ({"site": {"probe": False}}, False),
    ],
)
def test_a_job_moves_through_all_three_by_itself(start, how, is_traced):
    world = start(*mdrun(), stretch(20), **how)
    assert world.gpus[0].is_traced == is_traced
    assert limits_w(world, 12) == [START_W]
    assert limits_w(world, 3) == [START_W, LOOP_W]
    assert limits_w(world, 59) == [LOOP_W]
    assert limits_w(world, 4) == [LOOP_W, AFTER_W]
    assert world.end_job("1").job.notices == []
    assert world.is_as_found


def test_a_pme_only_rank_has_a_main_loop_too(start):
    world = start(*mdrun(*gromacs.PME, "regular_fft"), stretch(20, "other_kernel"))
    assert limits_w(world, 90) == [START_W, LOOP_W, AFTER_W]


def test_each_mdrun_of_a_job_has_all_three(start):
    world = start(*mdrun(), stretch(10), *mdrun(), stretch(10))
    assert limits_w(world, 165) == [START_W, LOOP_W, AFTER_W] * 2


@pytest.mark.parametrize("probe", [None, False])
def test_a_restarted_daemon_takes_the_job_up_in_its_phase(start, probe):
    world = start(*mdrun(), stretch(60), **{} if probe is None else {"probe": probe})
    for seconds, limit_w in ((30, LOOP_W), (55, AFTER_W)):
        world.run(seconds)
        world.stop_daemon()
        world.start_daemon()
        assert limits_w(world, 5)[-1:] == [limit_w] != [START_W]


def test_naming_a_phase_at_every_iteration_leaves_the_limit_alone(start):
    world = start(stretch(100, gromacs.NONBONDED))
    seen = []
    for name in ("analysis", "initialization") * 50:
        world.node.name_phase("1", name)
        seen += limits_w(world, 0.4)
    assert set(seen[10:]) == {AFTER_W}
    world.node.name_phase("1", None)
    assert limits_w(world, 5)[-1] == LOOP_W


def test_a_command_counts_until_its_processes_give_way_to_others():
    programs = Programs()
    programs.start_step(["gmx", "mdrun"])
    for on_gpu in (["gmx"], [], ["gmx", "python"]):
        programs.see(on_gpu)
        assert "mdrun" in programs.names
    programs.see(["python"])
    assert programs.names == ("python",)
