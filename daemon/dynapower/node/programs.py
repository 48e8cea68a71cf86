"""The names of what a job is running now, by which its application is recognised."""

from collections.abc import Collection, Iterable

# Of the names on a job's GPUs. Each is tried against every policy, under the node's lock.
MOST_NAMES = 16


class Programs:
    def __init__(self, known: str = "") -> None:
        self._command: tuple[str, ...] = (known,) if known else ()
        self._on_gpu: frozenset[str] = frozenset()
        # What was first seen on the GPU after the command started.
        self._of_command: frozenset[str] = frozenset()
        # The names when the job's program was last picked from them.
        self.picked_from = self.names

    @property
    def names(self) -> tuple[str, ...]:
        return (*self._command, *sorted(self._on_gpu)[:MOST_NAMES])

    @property
    def awaits_command(self) -> bool:
        """Whether the next processes on the GPU will be taken for the command's."""
        return bool(self._command and not self._of_command)

    def start_step(self, command: Iterable[str]) -> None:
        self._command, self._of_command = tuple(command), frozenset()

    def see(self, on_gpu: Collection[str], has_step: bool = True) -> None:
        """An application lasts, past its processes, until another comes."""
        if not on_gpu:
            return
        self._on_gpu = frozenset(on_gpu)
        if has_step or not self._on_gpu.isdisjoint(self._command):
            self._of_command = self._of_command or self._on_gpu
        if self._of_command.isdisjoint(on_gpu):
            self._command = ()
