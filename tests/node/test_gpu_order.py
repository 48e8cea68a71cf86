import pytest

from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import GpuInfo
from dynapower.node.gpu_order import SlurmGpus, minors_in

GPUS = [
    GpuInfo(f"GPU-{index}", "Fake", index, minor, f"0000:{bus}:00.0", driver_count=3)
    for index, (minor, bus) in enumerate([(2, "1A"), (0, "3B"), (1, "9C")])
]


def line(count, files):
    return f"slurmd: Gres Name=gpu Type=h100 Count={count} Index=0 ID=7696487 File={files} (null)\n"


@pytest.mark.parametrize(
    ("report", "minors"),
    [
        (line(1, "/dev/nvidia3") + line(1, "/dev/nvidia0"), [3, 0]),
        (line(4, "/dev/nvidia[4-6,1]"), [4, 5, 6, 1]),
        (line(2, "/dev/nvidia10,/dev/nvidia2"), [10, 2]),
        ("slurmd: Gres Name=mps Count=100 File=/dev/nvidia0\n" + line(1, "/dev/nvidia1"), [1]),
    ],
)
def test_positions_follow_slurmds_list(report, minors):
    assert minors_in(report) == minors


@pytest.mark.parametrize("report", ["", "fatal: no config", line(2, "/dev/dri/card[0-1]")])
def test_a_list_that_cannot_be_read_names_the_cure(report):
    with pytest.raises(DynaPowerError, match="gpu_order"):
        minors_in(report)


@pytest.mark.parametrize(
    ("order", "listed", "uuids"),
    [
        ("minor", "0,2", ["GPU-1", "GPU-0"]),
        ("pci", "1-2", ["GPU-1", "GPU-2"]),
        ("slurm", "GPU-2", ["GPU-2"]),
    ],
)
def test_orders(order, listed, uuids):
    assert SlurmGpus(GPUS, order).uuids(listed, "", "") == uuids


@pytest.mark.parametrize("listed", ["3", "0-9999", "x", "GPU-9", "-1"])
def test_a_gpu_that_is_not_there_is_never_guessed(listed):
    with pytest.raises(DynaPowerError):
        SlurmGpus(GPUS, "pci").uuids(listed, "", "")


def test_positions_are_not_trusted_with_a_gpu_missing():
    with pytest.raises(DynaPowerError, match="missing"):
        SlurmGpus(GPUS[:2], "minor").uuids("1", "", "")


def test_positions_after_a_gpu_under_mig_are_not_guessed():
    gpus = SlurmGpus([], "pci")
    gpus.see(GPUS, under_mig={"GPU-1"})
    assert gpus.uuids("0,1", "", "") == ["GPU-0", "GPU-1"]
    with pytest.raises(DynaPowerError, match="With MIG"):
        gpus.uuids("2", "", "")


def test_a_mig_instance_stands_for_its_gpu():
    caps = ",/dev/nvidia-caps/nvidia-cap21,/dev/nvidia-caps/nvidia-cap22"
    report = 2 * line(1, f"/dev/nvidia0{caps}") + line(1, "/dev/nvidia1")
    assert minors_in(report) == [0, 0, 1]
