"""The names of what a job is running now, by which its application is recognised."""

from collections.abc import Collection, Iterable


class Programs:
    def __init__(self, known: str = "") -> None:
        self._command: tuple[str, ...] = (known,) if known else ()
        self._on_gpu: frozenset[str] = frozenset()
        # What was first seen on the GPU after the command started.
        self._of_command: frozenset[str] = frozenset()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self._command, *sorted(self._on_gpu))

    def start_step(self, command: Iterable[str]) -> None:
        self._command, self._of_command = tuple(command), frozenset()

    def see(self, on_gpu: Collection[str]) -> None:
        """An application lasts, past its processes, until another comes."""
        if not on_gpu:
            return
        self._on_gpu = frozenset(on_gpu)
        self._of_command = self._of_command or self._on_gpu
        if self._of_command.isdisjoint(on_gpu):
            self._command = ()
