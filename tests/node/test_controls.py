import pytest

from dynapower.gpu.interface import GpuError, GpuRefusal
from dynapower.node.controls import Controls
from dynapower.records.database import RecordsError
from dynapower.records.journal import Journal
from tests.support.fake_gpu import FakeGpu


@pytest.fixture
def gpu():
    return FakeGpu()


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "journal.db") as journal:
        yield journal


def test_the_journal_is_on_disk_before_the_gpu_changes(gpu, journal, tmp_path):
    found = []

    def look():
        with Journal(tmp_path / "journal.db") as another:
            found.append(another.entries()[gpu.info.uuid])

    gpu.before_write = look
    controls = Controls(gpu, journal)
    controls.set_limit(300, 600)
    controls.set_clock_ceiling(900)
    assert [(each.found_limit_w, each.has_clock_ceiling) for each in found] == [
        (600, False),
        (600, True),
    ]


def test_a_later_process_puts_back_the_first_limit_found(gpu, journal):
    controls = Controls(gpu, journal)
    controls.set_limit(300, 600)
    controls.set_limit(400, 300)
    controls.set_clock_ceiling(900)
    Controls(gpu, journal).restore()
    assert (gpu.limit_w, gpu.ceiling_mhz, journal.entries()) == (600, None, {})


def test_nothing_is_lowered_without_a_journal_but_restoring_goes_ahead(gpu, journal):
    controls = Controls(gpu, journal)
    controls.set_limit(300, 600)
    journal.close()
    with pytest.raises(RecordsError):
        controls.set_limit(250, 300)
    assert gpu.limit_w == 300
    controls.restore()
    assert gpu.limit_w == 600


def test_one_control_that_fails_holds_up_no_other_and_is_tried_again(gpu, journal):
    controls = Controls(gpu, journal)
    controls.set_limit(300, 600)
    controls.set_clock_ceiling(900)
    gpu.failures["set_limit"] = GpuError("busy")
    with pytest.raises(GpuError, match="busy"):
        controls.restore()
    assert (gpu.limit_w, gpu.ceiling_mhz) == (300, None)
    gpu.failures.clear()
    controls.restore()
    assert gpu.limit_w == 600


def test_a_limit_that_someone_else_set_stays(gpu, journal):
    Controls(gpu, journal).set_limit(300, 600)
    gpu.change(limit_w=450)
    Controls(gpu, journal).restore()
    assert (gpu.limit_w, journal.entries()) == (450, {})


def test_refused_changes_leave_nothing_to_put_back(gpu, journal):
    gpu.failures = dict.fromkeys(["set_limit", "set_clock_ceiling"], GpuRefusal("no"))
    controls = Controls(gpu, journal)
    with pytest.raises(GpuError):
        controls.set_limit(300, 600)
    with pytest.raises(GpuError):
        controls.set_clock_ceiling(900)
    controls.restore()
    assert journal.entries() == {}


def test_entries_from_before_a_reboot_are_void(gpu, journal, monkeypatch):
    Controls(gpu, journal).set_limit(300, 600)
    monkeypatch.setattr("dynapower.boot.BOOT_ID", "another boot")
    assert not Controls(gpu, journal).has_changes
