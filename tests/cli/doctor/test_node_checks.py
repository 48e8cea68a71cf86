import shutil
import threading

import pytest

from dynapower.cli.doctor import checks, slurm
from dynapower.cli.doctor.checks import probe
from dynapower.cli.doctor.finding import ok
from dynapower.cli.doctor.survey import Survey
from dynapower.errors import DynaPowerError
from tests.standins.rig import LACKS_LIMITS, LOST
from tests.support.needs import need_program, need_root
from tests.support.waiting import wait_for


def test_a_sound_node_passes_and_is_left_as_it_was(patient, site, rig):
    site.start()
    report = patient.examine()
    for check in (
        "config",
        "driver",
        "persistence",
        "daemon",
        "version",
        "access",
        "numbering",
        "squeue",
        "hooks",
    ):
        assert report.of(check, "ok") and not report.of(check, "fault"), report.findings
    assert "Kernels ran on GPU 0" in report.traced
    assert "600 W, below the default of 700 W" in report.of("driver", "warning")
    assert report.rows("numbering")[0] == {
        "position": 0,
        "minor": 1,
        "index": 3,
        "uuid": rig.gpus[3].uuid,
    }
    assert report.status == 0 or not patient.can_be_faultless, report.findings
    assert [gpu.writes for gpu in rig.gpus] == [0] * 4


def test_a_bare_node_gets_every_check_and_a_cure_for_each_fault(patient, site):
    patient.conf.unlink()
    done = site.run(*patient.command[:-1], STANDIN_STATE=str(site.folder / "none"))
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (1, "")
    assert {line.split()[1] for line in lines if line[:1].isalpha()} == set(checks.ALL)
    assert "driver is not loaded. Check `nvidia-smi`" in done.stdout
    assert "systemctl start dynapower" in done.stdout
    assert not (site.folder / "state").exists()


def test_with_no_slurm_its_checks_are_skipped(at_home, monkeypatch):
    monkeypatch.delenv("SLURM_CONF")
    monkeypatch.setattr(slurm, "USUAL_CONFS", ())
    report = at_home("squeue", "hooks")
    assert [each["level"] for each in report.findings] == ["skipped"] * 2


def test_a_check_that_breaks_or_hangs_keeps_what_it_found():
    never = threading.Event()

    def check_that(end):
        yield ok("So far so good.")
        end()

    def refuse():
        raise DynaPowerError("no. Do this")

    for end, within_s, text in (
        (refuse, 60, "stopped: no. Do this"),
        (lambda: 1 / 0, 60, "ZeroDivisionError"),
        (never.wait, 0.01, "has not finished"),
    ):
        *before, last = checks.run(check_that, end, within_s)
        assert last.level == "fault" and text in last.text
        assert before == [ok("So far so good.")] or end == never.wait
    never.set()


def test_each_gpus_trouble_is_named(at_home, rig):
    rig.gpus[0].is_mig, rig.gpus[1].lacking, rig.gpus[3].fault = True, LACKS_LIMITS, LOST
    rig.gpus[2].firmware_mw, rig.gpus[2].is_persistent = 500_000, False
    report = at_home("driver", "persistence")
    assert "Only 3 of the driver's 4 GPUs answer" in report.of("driver", "fault")
    warnings = report.of("driver", "warning")
    assert "GPU 0: MIG is on" in warnings and "GPU 1: no power management" in warnings
    assert "GPU 2: 500 W is enforced, below the 600 W requested" in warnings
    assert "GPU 2: persistence mode is off" in report.of("persistence", "warning")


def test_a_limit_that_the_daemon_lowered_is_no_cause_for_alarm(at_home, rig, mock_daemon):
    mock_daemon.answers["/v1/gpus"] = [{"uuid": rig.gpus[1].uuid, "found_power_limit_w": 700}]
    assert "GPU 0, 2, 3: the limit is 600 W" in at_home("driver").of("driver", "warning")


def test_a_bad_policy_is_a_fault_and_the_daemon_is_still_found(at_home, site, mock_daemon):
    site.configure(policies=[{"name": "x", "max_slowdwn": "5%"}])
    report = at_home("config", "daemon")
    assert "max_slowdown" in report.of("config", "fault")
    assert report.of("daemon", "ok")


@pytest.mark.parametrize(
    ("health", "level", "text"),
    [
        ({"status": "paused"}, "warning", "dynapower resume"),
        ({"status": "disabled"}, "warning", "Remove the file `disabled`"),
        ({"status": "degraded"}, "fault", "is degraded"),
        ({"status": "degraded", "problems": ["The disk is full."]}, "fault", "The disk is full."),
        ({"status": "ok", "is_config_good": False}, "warning", "reload was refused"),
    ],
)
def test_the_daemons_health_is_passed_on(at_home, mock_daemon, health, level, text):
    mock_daemon.answers["/healthz"] = health
    assert text in at_home("daemon").of("daemon", level)


def test_no_daemon_is_no_fault_on_a_disabled_node(at_home, site):
    (site.folder / "disabled").touch()
    report = at_home("daemon")
    assert report.status == 0 and "turns the hooks" in report.of("daemon", "warning")


def test_an_open_state_folder_and_a_closed_socket_are_faults(at_home, site, mock_daemon):
    (site.folder / "state").chmod(0o777)
    site.socket.chmod(0o600)
    faults = at_home("permissions").of("permissions", "fault")
    assert f"chmod 700 {site.folder}/state" in faults and f"chmod o+w {site.socket}" in faults


def test_root_without_the_capability_is_told(patient, site):
    need_root()
    site.configure(site={"probe": False})
    report = patient.examine(prefix=[need_program("setpriv"), "--bounding-set=-sys_admin"])
    assert "lacks CAP_SYS_ADMIN" in report.of("permissions", "fault")


@pytest.mark.parametrize(
    ("order", "minors", "level", "text"),
    [
        ("pci", (2, 3, 0, 1), "ok", "agrees"),
        ("minor", (0, 1, 2, 3), "ok", "agrees"),
        ("pci", (0, 1, 2, 3), "fault", "Set daemon.gpu_order to slurm"),
        ("minor", (1, 2), "fault", "disagrees"),
        ("slurm", (0, 7), "fault", "/dev/nvidia7, which NVML does not list"),
    ],
)
def test_numbering_is_held_against_slurms(at_home, patient, site, order, minors, level, text):
    site.configure(gpu_order=order)
    patient.slurm_has(minors)
    assert text in at_home("numbering").of("numbering", level)


def test_a_slurmd_that_hangs_is_given_up_on(at_home, patient, monkeypatch):
    need_root()
    monkeypatch.setattr(slurm, "SLURMD_WITHIN_S", 0.05)
    patient.program("slurmd", "exec /bin/sleep 600")
    assert "`slurmd` has not answered" in at_home("numbering").of("numbering", "fault")


def test_squeue_must_be_on_the_daemons_path_not_just_ours(at_home, site):
    site.environment["PATH"] = site.environment["PATH"].partition(":")[0]
    assert at_home("squeue").of("squeue", "ok")
    site.start()
    assert "not on the daemon's PATH" in at_home("squeue").of("squeue", "warning")


def test_a_probe_that_is_missing_or_foreign_is_a_fault(at_home, site, monkeypatch):
    monkeypatch.setattr(probe, "PROBE", site.folder / "probe.so")
    assert "is missing" in at_home("probe").of("probe", "fault")
    probe.PROBE.write_bytes(b"not a library" * 100)
    assert "invalid ELF header" in at_home("probe").of("probe", "fault")


@pytest.mark.parametrize(
    ("version", "text"), [(11040, "steered by NVML alone"), (12040, "libcupti.so.13 is too new")]
)
def test_libcupti_must_suit_the_driver(at_home, monkeypatch, version, text):
    monkeypatch.setattr("dynapower.gpu.cuda.driver_version", lambda: version)
    # Whatever CUDA 12 this machine has is left out of it.
    monkeypatch.setattr(checks.cupti, "SYSTEM_FOLDERS", ())
    monkeypatch.setattr(checks.cupti, "_known_to_ldconfig", lambda _: None)
    report = at_home("cupti", "tracing")
    assert text in report.of("cupti", "warning") and report.of("tracing", "skipped")


def test_a_libcupti_that_job_owners_cannot_read_is_a_fault(at_home, site, standins, monkeypatch):
    closed = site.folder / "closed"
    closed.mkdir(mode=0o700)
    shutil.copy(standins / "libcupti.so.13", closed)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{closed}:{standins}")
    assert f"chmod o+x {closed}" in at_home("cupti").of("cupti", "fault")


def test_the_daemons_folders_are_searched_past_a_broken_libcupti(
    at_home, site, standins, monkeypatch
):
    bare = shutil.copytree(standins, site.folder / "bare")
    (bare / "libcupti.so.13").write_text("broken")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(bare))
    monkeypatch.setattr(checks.cupti, "SYSTEM_FOLDERS", ())
    monkeypatch.setattr(Survey, "cupti_folders", [str(standins)])
    report = at_home("cupti")
    assert f"{bare}/libcupti.so.13 does not load" in report.of("cupti", "warning")
    assert f"first offered {standins}/libcupti.so.13" in report.of("cupti", "ok")


def test_the_reason_why_the_probe_stands_down_is_given(at_home, rig):
    rig.node.has_profiler = True
    assert "stood down: a profiler" in at_home("cupti", "tracing").of("tracing", "warning")


def test_kernels_run_only_on_a_gpu_with_no_job_and_no_process(at_home, rig, mock_daemon, occupy):
    mock_daemon.answers["/v1/jobs"] = [{"id": "7", "uuids": [rig.gpus[0].uuid]}]
    rig.gpus[2].is_mig = True
    occupy(rig.gpus[1])
    wait_for(lambda: rig.gpus[1].busy_until_s)
    assert "Kernels ran on GPU 3" in at_home("cupti", "tracing").traced
    assert not rig.gpus[0].busy_until_s and not rig.gpus[2].busy_until_s


@pytest.mark.parametrize(
    ("squeue", "is_admin", "text"),
    [
        ("echo 41", True, "Slurm has job 41"),
        ("echo no controller; exit 1", True, "no controller"),
        ("exit 0", False, "only root can see every job"),
    ],
)
def test_no_kernel_runs_where_there_may_be_a_job(
    at_home, patient, rig, mock_daemon, squeue, is_admin, text
):
    patient.program("squeue", squeue)
    mock_daemon.answers["/v1/capabilities"] = {"is_admin": is_admin}
    assert text in at_home("cupti", "tracing").of("tracing", "skipped")
    assert not any(gpu.busy_until_s for gpu in rig.gpus)
