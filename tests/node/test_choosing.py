"""A job's policy as its facts come in, and the questions to Slurm. In virtual time."""

import subprocess
from dataclasses import replace

import pytest

from dynapower.api.lifecycle import SlurmJob
from dynapower.errors import DynaPowerError
from dynapower.kernels.mix import Kernel
from dynapower.kernels.wire import Batch
from dynapower.node import choosing, inquiry, process, slurm
from dynapower.node.choosing import MOST_CHANGES, Mistaken, TooOften
from dynapower.node.tasks import Task
from tests.support.virtual_node import FOUND_W, OWNER, VirtualGpu, World

LOW = {"name": "low", "power_limit": "250W", "mandatory": True, "match": {"qos": "low"}}
STEADY = {"name": "steady", "power_limit": "300W"}
MD = {"name": "md", "application": "gromacs", "power_limit": "220W"}


class Controller:
    """Answers for squeue."""

    def __init__(self, clock):
        self.clock, self.asked_s, self.is_down = clock, [], False
        self.qos, self.left = "normal", "UNLIMITED"
        self.unlisted = set()

    def ask(self, command, slurm_conf):
        job_id = command[3].removeprefix("--jobs=")
        if "%q" not in command[-1]:
            return subprocess.CompletedProcess(command, 0, f"{job_id} RUNNING\n")
        self.asked_s.append(self.clock.now_s)
        if self.is_down:
            raise DynaPowerError("`squeue` has not answered")
        if job_id in self.unlisted:
            return subprocess.CompletedProcess(command, 0, "")
        return subprocess.CompletedProcess(
            command, 0, f"9{job_id}|1:00|x\n{job_id}|{self.left}|{self.qos}\n"
        )


@pytest.fixture
def site(tmp_path, monkeypatch):
    worlds = []

    def site(*policies, gpus=1, **config):
        world = World(
            tmp_path, [VirtualGpu(n) for n in range(gpus)], policies=list(policies), **config
        )
        worlds.append(world)
        world.start_daemon()
        world.slurm = Controller(world.clock)
        monkeypatch.setattr(slurm, "ask", world.slurm.ask)
        return world

    yield site
    worlds[0].kill()


def start(world, comment="", job_id="1", gpus="0", **more):
    comment = comment and f"dynapower:{comment}"
    SlurmJob(uid=OWNER, gpus=gpus, node="n1", comment=comment, **more).start(world.node, job_id)
    return world.node.account(job_id).job


def reload_without(world, policy):
    policies = {name: each for name, each in world.config.policies.items() if name != policy}
    world.node.config = replace(world.config, policies=policies)


def limit_w(world):
    return world.gpus[0].setting.limit_w


@pytest.mark.parametrize(("qos", "then_w"), [("normal", FOUND_W), ("low", 250)])
def test_a_mandate_on_a_qos_holds_until_slurm_has_answered(site, qos, then_w):
    world = site(LOW)
    world.slurm.qos = qos
    job = start(world, "off")
    assert (limit_w(world), world.slurm.asked_s) == (250, [])
    world.node.start_task("1", Task("work", qos="normal"))
    world.run(2)
    assert (limit_w(world), job.facts.qos) == (then_w, qos)
    assert bool(job.notices) == (qos == "low")
    world.run(3600)
    assert len(world.slurm.asked_s) == 1
    assert [spell.policy.name for spell in world.node.end("1").spells] == [job.terms.policy.name]


def test_a_task_that_starts_before_the_answer_is_traced_by_its_own_word(site):
    world = site({"name": "fast", "max_slowdown": "1%", "match": {"qos": "high"}})
    start(world)
    assert not world.node.start_task("1", Task("work", qos="normal"))
    assert world.node.start_task("1", Task("work", qos="high"))
    assert world.node.account("1").job.terms.policy.name == "observe"


def test_a_slurm_that_is_down_is_asked_ever_less_often_and_the_mandate_holds(site):
    world = site(LOW)
    world.slurm.is_down = True
    job = start(world, "off")
    world.run(1200)
    assert len(world.slurm.asked_s) < 15
    assert (limit_w(world), job.notices) == (250, [inquiry.UNHEARD])
    assert "has not answered" in world.node.placements()[0].unheard
    world.slurm.is_down = False
    world.run(inquiry.LONGEST_GAP_S + 2)
    assert (limit_w(world), world.node.placements()[0].unheard) == (FOUND_W, None)


def test_slurm_is_asked_only_for_what_matters(site):
    world = site(STEADY, gpus=4)
    start(world, "steady")
    start(world, "", "2", "1")
    start(world, "eco", "3", "2", ends_at_s=world.clock.now_s + 86400)
    start(world, "eco", "4", "3")
    world.run(5)
    world.node.end("4")
    world.run(600)
    assert world.slurm.asked_s == []
    assert world.node.account("3").job.terms.time_limit_s == 86400


def test_a_time_limit_is_followed_as_it_changes(site):
    world = site()
    world.slurm.left = "1-01:00:00"
    job = start(world, "eco")
    world.run(20)
    assert job.terms.time_limit_s == pytest.approx(25 * 3600 + 10, abs=2)
    world.slurm.left = "UNLIMITED"
    world.run(inquiry.LATEST_AGAIN_S)
    assert (job.terms.time_limit_s, len(world.slurm.asked_s)) == (None, 2)


def test_a_stream_of_short_jobs_and_a_wide_job_ask_at_a_bounded_rate(site):
    world = site(LOW)
    for number in range(100):
        start(world, job_id=str(number))
        world.run(1)
        world.node.end(str(number))
    assert 10 < len(world.slurm.asked_s) <= 1 + 100 / inquiry.SHORTEST_GAP_S
    waits_s = []
    for number in range(100, 120):
        world.run(10)
        job = start(world, job_id=str(number), node_count=2000)
        world.run(22)
        waits_s.append(world.slurm.asked_s[-1] - job.terms.started_s)
        world.node.end(str(number))
    assert 0 < min(waits_s) < 7 < 14 < max(waits_s)


def test_the_gpus_model_decides_before_any_limit_is_set(site):
    mandate = {**LOW, "match": {"gpu": "*A100*"}}
    world = site(mandate, {**STEADY, "match": {"gpu": "virt*"}})
    job = start(world)
    assert (limit_w(world), job.notices, world.node.gpus()[0].changes) == (300, [], 1)


def test_later_asks_go_over_the_first_and_can_be_withdrawn_even_after_a_restart(site):
    world = site(STEADY)
    job = start(world, "steady,elasticity=5")
    assert world.node.take_asks("1", {"power_limit": "260W"}) == []
    assert (limit_w(world), job.terms.policy.elasticity) == (260, 5)
    for typed, words in (({"policy": "stedy"}, "steady"), ({"power_limit": "x"}, "power_limit")):
        with pytest.raises(DynaPowerError, match=words):
            world.node.take_asks("1", typed)
    with pytest.raises(Mistaken, match="has no phases"):
        world.node.name_phase("1", "main")
    world.kill()
    world.start_daemon()
    world.run(3)
    assert limit_w(world) == 260
    world.node.take_asks("1", None)
    assert limit_w(world) == 300


def test_a_steps_options_hold_until_the_next_step(site):
    world = site(STEADY)
    start(world, options={"policy": "steady"})
    world.node.take_asks("1", {"power_limit": "280W"})
    limits_w = []
    for command, options in (
        ("app", {"policy": "steady"}),
        ("app", {"policy": "steady", "power_limit": "220W"}),
        ("dynapower-init", {}),
        ("app", {}),
    ):
        world.node.start_task("1", Task("work", command=[command], options=options))
        limits_w.append(limit_w(world))
    assert limits_w == [280, 220, 220, 280]


def test_a_job_cannot_change_its_policy_without_end(site):
    world = site()
    start(world)
    for number in range(MOST_CHANGES):
        world.node.take_asks("1", {"power_limit": f"{300 + number}W"})
    with pytest.raises(TooOften):
        world.node.take_asks("1", {"power_limit": "250W"})
    world.node.start_task("1", Task("work", options={"power_limit": "240W"}))
    assert limit_w(world) == 300 + MOST_CHANGES - 1
    world.run(15)
    assert limit_w(world) == 240


def test_a_reload_leaves_a_running_job_alone_whatever_it_runs(site):
    world = site(STEADY, MD)
    start(world, "steady")
    reload_without(world, "steady")
    world.node.start_task("1", Task("work", command=["gmx"]))
    world.run(30)
    assert limit_w(world) == 300


def test_nothing_that_a_bound_job_does_lifts_its_limit(site):
    world = site({**STEADY, "mandatory": True})
    gpu, asked_w = world.gpus[0], []
    start(world, "off")
    set_limit, gpu.set_limit = (
        gpu.set_limit,
        lambda watts: (asked_w.append(watts), set_limit(watts)),
    )
    world.node.start_task("1", Task("work", has_other_tool=True, sets_clocks=True))
    for typed in ({"policy": "eco"}, {"power_limit": "100%"}, {"power_limit": "250W"}, None):
        world.node.take_asks("1", typed)
        world.run(3)
    now_s = world.clock.now_s
    world.node.receive(
        OWNER, 0, Batch(gpu.info.uuid, now_s - 1, now_s, {Kernel("k", 1, 1): (9, 1)})
    )
    world.run(3)
    assert asked_w == [250, 300]
    assert world.node.account("1").launches == 0


def test_a_control_that_the_gpu_lacks_is_reported_as_ignored(site):
    job = start(site(), "eco,sm_concurrency=50%,memory_bandwidth=50%,clock_ceiling=1GHz")
    assert list(job.ignored) == ["clock_ceiling", "sm_concurrency", "memory_bandwidth"]
    assert job.notices[0] == "Ignored clock_ceiling: the site does not allow clock control."
    assert job.terms.policy.name == "eco"


def test_a_reload_leaves_a_job_under_its_applications_policy(site, monkeypatch):
    world = site(MD)
    start(world)
    world.node.start_task("1", Task("work", command=["gmx"]))
    reload_without(world, "md")
    world.run(10)
    assert limit_w(world) == 220
    monkeypatch.setattr(choosing, "program_among", None)  # and nothing is matched again
    world.run(10)


def test_a_job_that_waits_for_its_qos_is_settled_after_a_reload_too(site):
    world = site(LOW)
    start(world)
    reload_without(world, "low")
    world.run(10)
    assert limit_w(world) == FOUND_W


@pytest.mark.parametrize("other", [{"match": {"partition": "x"}}, {"match": {"qos": "x"}}, {}])
def test_a_policy_that_a_job_cannot_have_does_not_hide_its_application(site, other):
    permissions = [] if other else [{"deny": "steady"}]
    world = site(STEADY | other | {"application": "apptainer"}, MD, permissions=permissions)
    start(world)
    world.node.start_task("1", Task("work", command=["apptainer", "gmx"]))
    world.run(5)
    assert limit_w(world) == 220


@pytest.mark.parametrize(("step", "then_w"), [("0", 220), ("batch", FOUND_W)])
def test_a_command_names_the_gpus_processes_only_while_its_step_runs(
    site, tmp_path, monkeypatch, step, then_w
):
    world = site(MD)
    start(world)
    world.node.start_task("1", Task("work", command=["gmx", "grompp"]))
    world.run(5)
    assert limit_w(world) == 220
    monkeypatch.setattr(process, "PROC", tmp_path / "proc")
    for pid, uid, name in ((10, 0, "slurmstepd"), (11, OWNER, "other")):
        (folder := tmp_path / "proc" / str(pid)).mkdir(parents=True)
        (folder / "status").write_text(f"Name:\t{name}\nState:\tS\nUid:\t{uid}\n")
        (folder / "comm").write_text(f"{name}\n")
        (folder / "cmdline").write_text(f"{name}: [1.{step}]\0")
    read = world.gpus[0].read
    world.gpus[0].read = lambda: read()._replace(pids=(11,))
    world.run(5)
    assert limit_w(world) == then_w


@pytest.mark.parametrize("command", ["app", "dynapower_bench", "dynapower"])
def test_a_steps_max_slowdown_holds_whatever_came_before(site, command):
    world = site()
    job = start(world, options={"max_slowdown": "3%"})
    world.node.take_asks("1", {"max_slowdown": "20%"})
    world.node.start_task("1", Task("work", command=[command], options={"max_slowdown": "3%"}))
    assert job.terms.policy.max_slowdown == 0.03


def test_a_job_that_slurm_does_not_list_keeps_no_other_waiting(site):
    world = site(LOW, gpus=2)
    world.slurm.unlisted = {"2"}
    start(world, "", "2", "1")
    world.run(200)
    assert len(world.slurm.asked_s) < 6
    start(world)
    world.run(inquiry.SHORTEST_GAP_S + 2)
    assert limit_w(world) == FOUND_W


def test_an_answer_that_comes_while_a_job_ends_leaves_its_record_alone(site):
    world = site(LOW)
    start(world, "eco")
    (place,) = world.node.placements()
    place.settle = lambda _: world.node.hear_slurm(place, slurm.Standing("normal", 60.0))
    assert world.node.end("1").policy.name == "low"


def test_naming_phases_leaves_one_order_with_a_gpu_that_is_slow(site):
    phases = [{"name": "a", "power_limit": "250W"}, {"name": "b", "power_limit": "300W"}]
    world = site({"name": "staged", "phases": phases})
    start(world, "staged")
    (hand,), waiting = world.node.fleet.hands.values(), []
    hand.submit = waiting.append
    for name in "ab" * 100:
        world.node.name_phase("1", name)
    (order,) = waiting
    del hand.submit
    order()
    for name, then_w in (("b", 300), ("a", 250)):
        world.node.name_phase("1", name)
        world.run(10)
        assert limit_w(world) == then_w
