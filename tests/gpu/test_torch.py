"""The C probe in PyTorch, on the libcupti that PyTorch brings."""

import pytest

from tests.gpu.build import PROGRAMS
from tests.gpu.report import overhead
from tests.gpu.settings import LINGER_S, REPEATS, RUN_S, TORCH_PYTHON

# The model has four layers.
LEAST_KERNELS_PER_STEP = 4


def train(mode, linger_s=LINGER_S):
    return [TORCH_PYTHON, PROGRAMS / "train.py", mode, "cuda", RUN_S, linger_s]


def result_of(outcome):
    return outcome.number(r"torch \S+ gives (\S+)")


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_pytorch_is_traced_and_gives_the_same_result(run, mode, uuid, figures):
    untraced, traced = [], []
    for _ in range(REPEATS):
        untraced.append(run(train(mode, 0), has_probe=False))
        traced.append(run(train(mode)))
    desk, steps = traced[-1].desk, traced[-1].done
    assert not desk.stand_downs
    assert {batch.gpu_uuid for batch in desk.batches} == {uuid}
    # The first of these batches may hold a little of the warm-up.
    started_s = traced[-1].number(r"s, from ([\d.]+)")
    timed = [batch for batch in desk.batches if batch.end_s > started_s]
    per_step = sum(used[0] for batch in timed for used in batch.usage.values()) / steps
    figures["torch"] = traced[-1].output.partition(" gives ")[0].split()[-1]
    figures["kernels_per_step"] = per_step
    figures["records_lost"] = sum(batch.lost for batch in desk.batches)
    assert per_step >= LEAST_KERNELS_PER_STEP, "kernels are missing, as if inside graphs"
    figures.update(overhead(untraced, traced, per_step))
    for each in traced:
        assert result_of(each) == pytest.approx(result_of(untraced[0]), rel=1e-4)


def test_torch_profiler_gets_its_kernels_and_the_probe_stands_down(run, figures):
    alone = run(train("profile", 0), has_probe=False)
    figures["kernels_alone"] = round(alone.number(r"holds (\d+) kernels"))
    if not figures["kernels_alone"]:
        pytest.skip("torch.profiler sees no kernels here, even without the probe")
    beside = run(train("profile"))
    figures["kernels_beside_the_probe"] = round(beside.number(r"holds (\d+) kernels"))
    figures["launches_before_standing_down"] = beside.desk.launches
    assert figures["kernels_beside_the_probe"] >= 0.9 * figures["kernels_alone"]
    assert result_of(beside) == pytest.approx(result_of(alone), rel=1e-4)
    assert any(message.is_profiled for message in beside.desk.stand_downs), beside.desk.stand_downs
