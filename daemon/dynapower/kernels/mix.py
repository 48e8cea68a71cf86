"""Kernel identity, and the mix of kernels in a window of time."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Kernel(NamedTuple):
    """A name and a launch size. In the store, a size of 0 stands for any size."""

    name: str
    blocks: int = 0
    threads: int = 0

    def any_size(self) -> "Kernel":
        return Kernel(self.name)


# Launches, and the seconds that they ran for in all.
Usage = dict[Kernel, tuple[float, float]]
# Each kernel's fraction of the kernel time.
Shares = Mapping[Kernel, float]


class Mix(NamedTuple):
    """The kernels that finished after `start_s` and by `end_s`."""

    start_s: float
    end_s: float
    usage: Usage


def add_usage(total: Usage, more: Usage) -> None:
    for kernel, used in more.items():
        before = total.get(kernel)
        total[kernel] = used if before is None else (before[0] + used[0], before[1] + used[1])


def total_usage(mixes: Iterable[Mix]) -> Usage:
    total: Usage = {}
    for mix in mixes:
        add_usage(total, mix.usage)
    return total


def busy_seconds(usage: Usage) -> float:
    return sum([used[1] for used in usage.values()])


def time_shares(usage: Usage) -> dict[Kernel, float]:
    busy_s = busy_seconds(usage)
    return {kernel: used[1] / busy_s for kernel, used in usage.items()} if busy_s > 0 else {}


def overlap(first: Shares, second: Shares) -> float:
    """The share of kernel time that two mixes have in common: 1 if alike, 0 if disjoint."""
    common = 0.0
    for kernel, share in first.items():
        other = second.get(kernel, 0.0)
        common += share if share < other else other
    return common
