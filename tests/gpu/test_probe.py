"""The C probe in compiled programs: on the driver API, and on nvcc's runtime with graphs."""

import os
import statistics
from itertools import pairwise

import pytest

from dynapower.kernels.mix import Kernel, total_usage
from tests.gpu.jobs import describe, wheel_cuptis
from tests.gpu.report import overhead
from tests.gpu.settings import LINGER_S, REPEATS, RUN_S, SOAK_S

SPIN = Kernel("spin", 64, 128)
KERNELS_PER_ROUND, DEEPEST_QUEUE = 100, 4096


def spinning(kernels, kernel_us):
    """A step for `replay`. A real GPU ignores the last two numbers."""
    return f"spin:{kernels}:{kernel_us}:300:0"


def pause(seconds):
    return f"pause:{round(seconds * 1e6)}"


@pytest.fixture(params=["driver", "nvcc-launches", "nvcc-graph"])
def kind(request):
    return request.param


@pytest.fixture
def program(kind, request, run):
    """Runs about that many kernels, in rounds with a pause after each."""
    path = request.getfixturevalue("replay" if kind == "driver" else "spin")

    def start(kernels, kernel_us, pause_s=0.0, lingers=False, **how):
        rounds = max(1, round(kernels / KERNELS_PER_ROUND))
        if kind != "driver":
            times_us = (kernel_us, round(pause_s * 1e6), round(lingers * LINGER_S * 1e6))
            arguments = [kind.removeprefix("nvcc-"), rounds, KERNELS_PER_ROUND, *times_us]
        elif pause_s:
            arguments = [rounds, spinning(KERNELS_PER_ROUND, kernel_us), pause(pause_s)]
        else:
            # It pauses before it waits for the GPU, so the pause must outlast the queue.
            linger = pause(lingers * (LINGER_S + min(kernels, DEEPEST_QUEUE) * kernel_us / 1e6))
            arguments = [1, spinning(rounds * KERNELS_PER_ROUND, kernel_us), linger]
        outcome = run([path, *arguments], **wheel_cuptis(), **how)
        assert not outcome.desk.stand_downs
        return outcome

    return start


def test_every_kernel_is_reported(program, uuid, figures):
    """Its name, size and times too, which shows that the records' layout is as the probe reads."""
    outcome = program(1000, 500, lingers=True)
    batches = outcome.desk.batches
    usage = total_usage(batches)
    assert {kernel: used[0] for kernel, used in usage.items()} == {SPIN: 1000}
    figures["duration_of_500_us_kernel_s"] = usage[SPIN][1] / 1000
    assert {(batch.gpu_uuid, batch.lost) for batch in batches} == {(uuid, 0)}
    assert 0.45 < usage[SPIN][1] <= 1.01 * (batches[-1].end_s - batches[0].start_s)
    # Times are on the wall clock, and within what the daemon believes.
    assert all(-1 < at_s - batch.end_s < 60 for at_s, batch in outcome.desk.arrivals)


@pytest.mark.parametrize("kernel_us", [1, 50])
def test_overhead(program, kernel_us, figures):
    """With the shortest kernels the launching thread sets the pace; with longer, the GPU."""
    kernels, untraced, traced = RUN_S * 1e6 / max(kernel_us, 4), [], []
    for _ in range(REPEATS):
        untraced.append(program(kernels, kernel_us, has_probe=False))
        traced.append(program(kernels, kernel_us))
    figures.update(overhead(untraced, traced))
    figures["records_lost"] = sum(batch.lost for run in traced for batch in run.desk.batches)
    assert {run.done for run in untraced} == {run.done for run in traced}
    if RUN_S >= 1:  # a shorter run may be over before the first batch
        assert all(run.desk.launches for run in traced)


@pytest.mark.parametrize("kernel_us", [50, 2000])
def test_delivery_delay_with_a_full_launch_queue(program, kernel_us, figures):
    """The program never waits for the GPU until its end, so the queue stays as full as it gets."""
    outcome = program(2 * RUN_S * 1e6 / kernel_us, kernel_us, lingers=True)
    arrivals = outcome.desk.arrivals
    assert arrivals
    ages_s = [at_s - batch.start_s for at_s, batch in arrivals]
    times_s = [arrivals[0][1].start_s, *(at_s for at_s, _ in arrivals)]
    figures["newest_record_s"] = statistics.median(at_s - batch.end_s for at_s, batch in arrivals)
    figures["oldest_record_s"], figures["worst_s"] = statistics.median(ages_s), max(ages_s)
    figures["longest_silence_s"] = max(later - earlier for earlier, later in pairwise(times_s))
    assert outcome.desk.launches == outcome.done


def test_drift_over_a_soak(program, figures):
    """It pauses between rounds, or waiting for the GPU would hide any growth in CPU time."""
    pause_s = 0.005
    outcome = program(SOAK_S / pause_s * KERNELS_PER_ROUND, 1, pause_s, planned_s=SOAK_S)
    arrivals = outcome.desk.arrivals
    assert len(arrivals) > 1
    steady = [each for each in outcome.samples if arrivals[0][0] <= each.at_s <= arrivals[-1][0]]
    assert len(steady) >= 4, "the soak is too short to show a trend: raise GPU_SOAK_S"
    steady = steady[len(steady) // 10 :]  # while buffers are still being added
    part = max(1, len(steady) // 4)
    hours = [(each.at_s - steady[0].at_s) / 3600 for each in steady]
    growth = statistics.linear_regression(hours, [each.resident_bytes for each in steady]).slope
    figures.update(
        soak_s=outcome.taken_s,
        launches=outcome.done,
        records_lost=sum(batch.lost for batch in outcome.desk.batches),
        first_resident_bytes=steady[0].resident_bytes,
        last_resident_bytes=steady[-1].resident_bytes,
        growth_bytes_per_hour=growth,
        first_quarter_cores=cores(steady[0], steady[part]),
        last_quarter_cores=cores(steady[-1 - part], steady[-1]),
    )
    assert 0 < outcome.desk.launches <= outcome.done


def cores(earlier, later):
    return (later.cpu_s - earlier.cpu_s) / (later.at_s - earlier.at_s)


@pytest.mark.parametrize("named_by", ["uuid", "number"])
def test_records_name_the_gpu_that_ran_them(program, kind, named_by, uuids, figures):
    """With the visible GPUs reversed, CUDA's ordinals no longer follow the bus."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    numbers = given.split(",") if given else [str(number) for number in range(len(uuids))]
    visible = ",".join(reversed(uuids if named_by == "uuid" else numbers))
    expected = describe(CUDA_VISIBLE_DEVICES=visible)["uuids"][0 if kind == "driver" else -1]
    # With one GPU, any mapping would pass.
    figures["gpus_told_apart"] = len(uuids)
    outcome = program(100, 100, lingers=True, CUDA_VISIBLE_DEVICES=visible)
    assert {batch.gpu_uuid for batch in outcome.desk.batches} == {expected}
    if named_by == "uuid":
        assert expected == uuids[-1 if kind == "driver" else 0]


def test_forked_children_exit_cleanly_and_tracing_goes_on(replay, run):
    """Each child runs the exit handlers that it inherited, while the parent may be flushing."""
    steps = [spinning(100, 100), "fork", pause(0.03)] * 10
    outcome = run([replay, 1, *steps, pause(LINGER_S)], **wheel_cuptis())
    assert (outcome.desk.launches, outcome.desk.stand_downs) == (1000, [])


def test_exit_in_the_middle_of_tracing(program, figures):
    """The lengths differ, so that exit comes at different points between two flushes."""
    runs = [program(2500 + 2000 * turn / REPEATS, 100) for turn in range(REPEATS)]
    figures["least_share_reported"] = min(run.desk.launches / run.done for run in runs)
    assert all(run.desk.launches <= run.done for run in runs)
