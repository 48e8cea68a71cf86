import pytest

from dynapower.errors import DynaPowerError
from dynapower.kernels.mix import Kernel
from dynapower.models.sweep import Measurement
from dynapower.records.sweep_csv import read_sweeps

HEADER = "workload,gpu,power_limit_w,time_s,power_w\n"
PLAIN = HEADER + "gemm,H100,300,12.5,299\ngemm,H100,700,10,650\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "sweep.csv").write_text(text, newline="")
        return read_sweeps(tmp_path / "sweep.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        "Sweep of May\n\n" + PLAIN.replace(",", "\t") + "\n\n",
        PLAIN.replace("power_limit_w", "Power limit (W)").replace(",", ", "),
    ],
    ids=["plain", "Windows", "semicolons", "a title and tabs", "typed"],
)
def test_a_sweep_as_people_save_it(read, text):
    (sweep,) = read(text)
    assert (sweep.gpu, sweep.kernel) == ("H100", Kernel("gemm"))
    assert sweep.measurements == (Measurement(300, 12.5, 299), Measurement(700, 10, 650))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "lacks the column"),
        (PLAIN.replace("time_s", "seconds"), r"lacks the column\(s\) time_s"),
        (HEADER, "no rows"),
        (PLAIN.replace("12.5", "nan"), ":2: time_s is 'nan'"),
        (PLAIN.replace("650", "-650"), ":3: power_w"),
        (PLAIN.replace("12.5", "12,5"), ":2: more cells"),
        (PLAIN.replace(",650", ""), ":3: power_w is empty"),
        (PLAIN.replace("700", "300"), "has 1 power limit"),
    ],
)
def test_a_mistake_is_named(read, text, complaint):
    with pytest.raises(DynaPowerError, match=complaint):
        read(text)
