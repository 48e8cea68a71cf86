"""The names of what a job is running now, by which its application is recognised."""

from collections.abc import Collection, Iterable


class Programs:
    def __init__(self, known: str = "") -> None:
        self._command: tuple[str, ...] = (known,) if known else ()
        self._on_gpu: frozenset[str] = frozenset()
        self._is_step_seen = False

    @property
    def names(self) -> tuple[str, ...]:
        return (*self._command, *sorted(self._on_gpu))

    def start_step(self, command: Iterable[str]) -> None:
        self._command, self._is_step_seen = tuple(command), False

    def see(self, on_gpu: Collection[str]) -> None:
        """An application lasts, past its processes, until another comes."""
        if not on_gpu:
            return
        if self._is_step_seen and self._on_gpu.isdisjoint(on_gpu):
            self._command = ()
        self._on_gpu, self._is_step_seen = frozenset(on_gpu), True
