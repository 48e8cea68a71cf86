"""Packed mixes must give the answers that dictionaries do, since the simulator uses those."""

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from dynapower.control.intake import KernelPatterns
from dynapower.control.progress import Work
from dynapower.control.rhythm import RhythmFinder
from dynapower.kernels import mix
from dynapower.kernels.catalog import Catalog
from dynapower.kernels.mix import Kernel, Mix
from dynapower.kernels.rows import Rows

KERNELS = st.builds(Kernel, st.sampled_from("abc"), st.sampled_from([1, 2**32 - 1]), st.just(32))
USAGES = st.dictionaries(KERNELS, st.tuples(st.integers(1, 1000), st.floats(1e-6, 1)))


def packed(*usages):
    catalog = Catalog()
    return [catalog.pack(Rows.of(usage)) for usage in usages]


def answers(first, second):
    ours, theirs = mix.time_shares(first), mix.time_shares(second)
    work, patterns = Work(), KernelPatterns(["A*", "b"])
    total = mix.summed([first, mix.scaled(second, 0.5)])
    return [
        [patterns.among(Mix(0, 1, usage)) for usage in (first, second, first)],
        (len(second), bool(second), len(total)),
        dict(mix.without(first, patterns.among(Mix(0, 1, first)))),
        dict(total),
    ], [
        [mix.busy_seconds(total), mix.overlap(ours, theirs), mix.coverage(theirs, ours)],
        [*work.measure(first), *work.measure(second), *work.measure(first)],
        dict(mix.blended(ours, theirs, 0.3, 0.0123).items()),
        list(mix.heaviest_shares(ours, 3).values()),
    ]


@given(USAGES, USAGES)
def test_packed_mixes_give_the_same_answers(first, second):
    exact, rounded = answers(first, second)
    assert answers(*packed(first, second)) == (exact, list(map(approx, rounded)))


@given(st.lists(USAGES, min_size=1, max_size=5))
def test_packed_mixes_have_the_same_rhythm(iteration):
    def rhythms(usages):
        finder = RhythmFinder()
        return [
            (finder.add(Mix(tick, tick + 1, usage), 0), finder.has_begun(Kernel("a", 1, 32)))
            for tick, usage in enumerate(usages)
        ]

    # Whether half of a second was busy must not hang on rounding.
    usages = [{k: (n, 0.2) for k, (n, _) in usage.items()} for usage in iteration] * 5
    assert rhythms(packed(*usages)) == rhythms(usages)


@given(USAGES, USAGES)
def test_mixes_of_different_jobs_can_be_compared(first, second):
    exact, rounded = answers(first, second)
    found = answers(*packed(first), *packed(second))
    assert found[0] == exact
    assert found[1][0] == approx(rounded[0])
