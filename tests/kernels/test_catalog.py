import random

import pytest

from dynapower.control.progress import Work
from dynapower.kernels.catalog import MOST_KERNELS, MOST_SIZED, MOST_SIZES_PER_NAME, Catalog
from dynapower.kernels.kernel import OTHERS, Kernel
from dynapower.kernels.mix import summed, time_shares
from dynapower.kernels.rows import Rows
from dynapower.models.predict import heaviest


def packed(*usages):
    catalog = Catalog()
    return [catalog.pack(Rows.of(usage)) for usage in usages]


def many_names(count, prefix="light"):
    return {Kernel(f"{prefix} {n}", 1, 1): (2, 1e-4 * (1 + n / count)) for n in range(count)}


def test_a_kernel_with_dynamic_shapes_is_folded_by_name_and_leaves_room():
    dynamic = [
        {Kernel("attention", 100 * n + m, 1): (1, 0.5) for m in range(50)} for n in range(40)
    ]
    *_, last, later = packed(*dynamic, {Kernel("gemm", 8, 8): (1, 0.5)})
    assert last == {Kernel("attention"): (50, 25)}
    assert later == {Kernel("gemm", 8, 8): (1, 0.5)}
    assert len(later.layout.kernels) <= MOST_SIZES_PER_NAME + 3


def test_the_lightest_kernels_are_folded_and_nothing_is_lost():
    usage = many_names(2000)
    first, again = packed(usage, usage)
    assert first == again
    assert len(first) <= MOST_KERNELS
    assert all(kernel in first for kernel in list(usage)[1 - MOST_SIZED :])
    assert sum(used[0] for used in first.values()) == 4000
    assert first.busy_s == pytest.approx(sum(used[1] for used in usage.values()))


def test_a_heavy_kernel_keeps_its_name_however_late_it_comes():
    late = {Kernel("ncclAllReduce", size, 1): (1, 1e-4) for size in range(1, 201)}
    *_, usage = packed(many_names(2000), many_names(2000, "more") | late)
    assert usage.keys() == {OTHERS, Kernel("ncclAllReduce")}
    assert heaviest(time_shares(usage)).keys() == {Kernel("ncclAllReduce")}


def test_heavy_kernels_are_bounded_too():
    batches = packed(*(many_names(50, f"batch {n}") for n in range(40)))
    assert len(batches[-1].layout.kernels) == MOST_KERNELS
    assert batches[-1].keys() == {OTHERS}


@pytest.mark.parametrize("names", [5, 3000])
def test_folding_does_not_hide_a_slowdown(names):
    """Were each new size weighted by its own duration, a slowed job would seem as quick."""
    draw, catalog, work = random.Random(0), Catalog(), Work()

    def second(speed):
        sizes = draw.sample(range(10**6, 2 * 10**6), round(1000 * speed))
        usage = {Kernel(f"k{s % names}", s, 1): (1, s / 1.5e9 / speed) for s in sizes}
        return catalog.pack(Rows.of(usage))

    speeds = (1, 1, 0.9)  # the first sample sets the weights
    _, full, slowed = (work.measure(summed(second(s) for _ in range(10)))[0] for s in speeds)
    assert slowed / full == pytest.approx(0.9, abs=0.003)
