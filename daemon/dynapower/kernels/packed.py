"""Mappings from kernels that are held as vectors, with a slot for each of a job's kernels.

They read like dictionaries. With hundreds of kernels they take an eighth of the memory, and
adding or comparing two costs about as much as it does for a dozen.
"""

from collections.abc import ItemsView, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dynapower.kernels.kernel import Kernel

Vector = NDArray[np.float64]
_Value = TypeVar("_Value")


@dataclass(eq=False)
class Layout:
    """Which kernel has which slot. It only grows, so other threads may read it."""

    kernels: list[Kernel] = field(default_factory=list)
    slots: dict[Kernel, int] = field(default_factory=dict)

    def at(self, chosen: NDArray[Any]) -> Iterator[Kernel]:
        """The kernels in whose slots `chosen` is not zero."""
        return map(self.kernels.__getitem__, chosen.nonzero()[0].tolist())


def aligned(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """An older vector lacks the slots that were given out since."""
    if len(first) == len(second):
        return first, second
    if len(first) > len(second):
        return aligned(second, first)[::-1]
    return np.concatenate([first, np.zeros(len(second) - len(first))]), second


class _Packed(Mapping[Kernel, _Value]):
    """A kernel is there if its slot in `_marks` is not zero."""

    __slots__ = ("_marks", "layout")
    layout: Layout
    _marks: Vector

    def __len__(self) -> int:
        return int(np.count_nonzero(self._marks))

    def __iter__(self) -> Iterator[Kernel]:
        return self.layout.at(self._marks)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _slot(self, kernel: Kernel) -> int:
        slot = self.layout.slots[kernel]
        if slot >= len(self._marks) or not self._marks[slot]:
            raise KeyError(kernel)
        return slot


class PackedShares(_Packed[float]):
    __slots__ = ("shares",)

    def __init__(self, layout: Layout, shares: Vector) -> None:
        self.layout = layout
        self.shares = self._marks = shares

    def __getitem__(self, kernel: Kernel) -> float:
        return float(self.shares[self._slot(kernel)])

    def items(self) -> ItemsView[Kernel, float]:
        return dict(zip(self, self.shares[self.shares != 0].tolist(), strict=True)).items()

    def heaviest(self, count: int) -> dict[Kernel, float]:
        slots = (-self.shares).argsort()[:count]
        pairs = zip(slots.tolist(), self.shares[slots].tolist(), strict=True)
        return {self.layout.kernels[slot]: share for slot, share in pairs if share}


class PackedUsage(_Packed[tuple[float, float]]):
    """Never changed once made. `launch_count` and `busy_s` are the sums of the two vectors."""

    __slots__ = ("busy_s", "launch_count", "launches", "seconds")

    def __init__(
        self, layout: Layout, launches: Vector, seconds: Vector, launch_count: float, busy_s: float
    ) -> None:
        self.layout, self.seconds = layout, seconds
        self.launches = self._marks = launches
        self.launch_count, self.busy_s = launch_count, busy_s

    @classmethod
    def of(cls, layout: Layout, launches: Vector, seconds: Vector) -> "PackedUsage":
        total = np.add.reduce
        return cls(layout, launches, seconds, float(total(launches)), float(total(seconds)))

    def __getitem__(self, kernel: Kernel) -> tuple[float, float]:
        slot = self._slot(kernel)
        return float(self.launches[slot]), float(self.seconds[slot])

    def __bool__(self) -> bool:
        return self.launch_count != 0

    def __add__(self, more: "PackedUsage") -> "PackedUsage":
        return PackedUsage(
            self.layout,
            np.add(*aligned(self.launches, more.launches)),
            np.add(*aligned(self.seconds, more.seconds)),
            self.launch_count + more.launch_count,
            self.busy_s + more.busy_s,
        )

    def without(self, kernels: Iterable[Kernel]) -> "PackedUsage":
        launches, seconds = self.launches.copy(), self.seconds.copy()
        slots = list(map(self.layout.slots.__getitem__, kernels))
        launches.put(slots, 0)
        seconds.put(slots, 0)
        return PackedUsage.of(self.layout, launches, seconds)
