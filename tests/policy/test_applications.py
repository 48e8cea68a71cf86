import json
import subprocess
import sys
import tarfile

import pytest
import yaml

from dynapower.control.intake import KernelPatterns
from dynapower.errors import DynaPowerError
from dynapower.kernels.mix import Kernel, Mix
from dynapower.policy.applications import recogniser
from dynapower.policy.config import load_config
from dynapower.policy.schema import Policy
from dynapower.sim.timelines import read_timeline
from tests.support import gromacs
from tests.support.needs import ROOT, need_data
from tests.support.site import clean_environment

EXAMPLES = ROOT / "policies" / "examples"
SOLVER = {
    "name": "Solver",
    "programs": ["solver_kokkos_cuda_mpi"],
    "phases": [{"name": "mesh"}, {"name": "solve", "kernels": "*spmv*", "ends_after": "9s"}],
}


@pytest.fixture
def load(tmp_path):
    def load(*phases, site=None, applications=(), **policy):
        phases = [{"name": each} if isinstance(each, str) else each for each in phases]
        policy = {"name": "p", "phases": [{"power_limit": "300W"} | p for p in phases]} | policy
        content = {"global": site or {}, "policies": [policy], "applications": list(applications)}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(content))
        return load_config(tmp_path / "config.yaml")

    return load


def matches(patterns, name):
    return bool(KernelPatterns(patterns).among(Mix(0, 1, {Kernel(name): (1, 1)})))


def example_phase(name, index):
    return load_config(EXAMPLES / f"{name}.yaml").policies[name].phases[index]


@pytest.mark.parametrize("off", [None, "site", "policy"])
@pytest.mark.parametrize("application", ["gromacs", "GROMACS", "gmx_mpi", "gmx*"])
def test_three_names_are_enough_for_gromacs(load, off, application):
    site = gromacs.SITE | {"probe": off != "site"}
    config = load(*gromacs.LIMITS_W, site=site, application=application, probe=off != "policy")
    assert list(config.doubts()) == []
    assert config.policies["p"].phases[1].while_busy


def test_the_profile_knows_gromacss_kernels():
    start, loop = example_phase("gromacs", 0), example_phase("gromacs", 1)
    older = ("_Z23nbnxn_kernel_prune_cudaILb0EEv11cu_atomdata", "_ZN3gmx15leapfrog_kernelILNS_18E")
    for name in (gromacs.NONBONDED, *gromacs.PME, gromacs.UPDATE, *older):
        assert (matches(start.starts_on, name), matches(loop.kernels, name)) == (False, True)
    for name in (gromacs.DUMMY, "_Z12k_dummy_testv"):
        assert (matches(start.starts_on, name), matches(loop.kernels, name)) == (True, False)


def test_a_phase_keeps_its_own_settings_and_takes_the_profiles_order(load):
    loop = {"name": "Main_Loop", "ends_after": "1min", "while_busy": False}
    start = {"name": "initialization", "starts_on": []}
    config = load("analysis", loop, start, "mine", application="gromacs")
    start, loop, *rest = config.policies["p"].phases
    assert (start.starts_on, [phase.name for phase in rest]) == ((), ["analysis", "mine"])
    assert (loop.name, loop.ends_after, loop.while_busy) == ("Main_Loop", 60, False)
    assert matches(loop.kernels, gromacs.NONBONDED)


@pytest.mark.parametrize("probe", [True, False])
@pytest.mark.parametrize("application", ["gromacs", "solver"])
def test_a_completed_policy_can_be_read_back(load, probe, application):
    phases = ("mesh", "solve", *gromacs.LIMITS_W)
    policy = load(*phases, applications=[SOLVER], application=application, probe=probe).policies[
        "p"
    ]
    record = json.dumps(policy.model_dump(exclude_none=True))
    assert Policy.model_validate(json.loads(record)).model_dump() == policy.model_dump()


def test_a_sites_profile_knows_a_program_whose_name_linux_cut_short(load):
    config = load("mesh", "solve", applications=[SOLVER], application="solver")
    policy = config.policies["p"]
    assert policy.phases[1].ends_after == 9
    names = ("solver_kokkos_cuda_mpi", "solver_kokkos_c", "solver_kokkos", "gmx", "")
    assert [recogniser(n, config.applications)(policy) for n in names] == [True] * 2 + [False] * 3


def test_a_site_may_replace_a_profile_with_an_empty_one(load):
    config = load("main_loop", applications=[{"name": "Gromacs"}], application="gromacs")
    policy = config.policies["p"]
    assert not (policy.names_kernels or recogniser("gmx", config.applications)(policy))


def test_a_profile_cannot_have_a_phase_twice(load):
    with pytest.raises(DynaPowerError, match="two phases named a"):
        load("a", applications=[{"name": "x", "phases": [{"name": "a"}, {"name": "A"}]}])


A, B = ({"name": name, "kernels": f"*{name}*"} for name in "ab")
BUSY = {"while_busy": True}
GROMACS = {"application": "gromacs"}


@pytest.mark.parametrize(
    ("phases", "more", "doubts"),
    [
        (["x", A, "y", B, "z"], {}, []),
        (["x", {"name": "a"} | BUSY, "y"], {"probe": False}, []),
        (["x", {"name": "y", "starts_on": "k"}], {}, []),
        (["x", "y"], {}, ['call `dynapower phase y` or `dynapower.phase("y")`']),
        ([A, "x", "y"], {}, ["phase y by itself. It needs `kernels:`"]),
        (["x", A, "y"], {"site": {"probe": False}}, ["a by itself, since `probe: f", "phase y"]),
        ([A, B | {"kernels": "*A*"}], {}, ["since its kernels start a"]),
        ([A | BUSY, {"name": "b"} | BUSY], {}, ["since a busy GPU starts a"]),
        ([A | {"kernels": "*at::native*"}], {}, ["matched mangled"]),
        (["main_loop"], GROMACS, []),
        (["initialization", "main_loop", "mine", "analysis"], GROMACS, ["phase analysis by"]),
        (["initialization", "main-loop"], GROMACS, ["Did you mean 'main_loop'?", "main-loop by"]),
        (["initialisation", "main_loop"], GROMACS, ["Did you mean 'initialization'?"]),
        (["initialization"], GROMACS, ["whole job. Add the phase main_loop"]),
        (["analysis", A], GROMACS, ["the job will start in it"]),
        (["initialization", "main_loop"], {}, ["main_loop by", "add `application: gromacs`"]),
    ],
)
def test_a_phase_that_will_not_start_as_meant_is_doubted(load, phases, more, doubts):
    found = list(load(*phases, **more).doubts())
    assert len(found) == len(doubts), found
    for doubt, words in zip(found, doubts, strict=True):
        assert words in doubt


def test_the_examples_and_the_pages_configs_pass_the_check_in_policies_d(tmp_path):
    folder = tmp_path / "policies.d"
    folder.mkdir()
    for example in EXAMPLES.iterdir():
        (folder / example.name).write_text(example.read_text())
    for index, block in enumerate((ROOT / "docs" / "phases.md").read_text().split("```yaml")[1:]):
        (folder / f"{index}.yaml").write_text(block.split("```")[0])
    (tmp_path / "config.yaml").write_text("version: 1")
    command = ["dynapower", "policy", "check", "--json", tmp_path / "config.yaml"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    (doubt,) = done.stderr.splitlines()  # the page and the examples each have one for GROMACS
    assert (done.returncode, "gromacs never matches" in doubt) == (0, True)
    names = {policy["name"] for policy in json.loads(done.stdout)["policies"]}
    assert names >= {"gromacs", "training", "llm-serving", "gromacs_policy", "cfd"}


def test_real_training_shows_the_training_examples_signs_and_no_others():
    phases = [example_phase(name, 1) for name in ("training", "llm-serving", "gromacs")]
    timelines = list(need_data("traces").glob("*.csv.gz"))
    assert timelines
    for path in timelines:
        mixes = [Mix(0, 1, usage) for usage in read_timeline(path)]
        found = [any(map(KernelPatterns(phase.kernels).among, mixes)) for phase in phases]
        assert found == [True, False, False], path.name


def test_the_sdist_has_the_profiles_where_the_package_reads_them(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        files = {name.partition("/")[2]: name for name in sdist.getnames()}
        profiles = sdist.extractfile(files["daemon/dynapower/policy/applications.yaml"]).read()
    assert profiles == (ROOT / "policies" / "applications.yaml").read_bytes()
    assert "policies/examples/gromacs.yaml" in files
