"""DynaPower: GPU power limits that follow a job's kernels."""

# The hook client imports this file on Slurm's critical path: keep it free of imports.
__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from dynapower.tracing.phases import Phase
    from dynapower.tracing.session import Trace


def trace(policy: str | None = None, *, gpus: "Iterable[int | str] | None" = None) -> "Trace":
    """Reports this process's kernels to the daemon. Never raises; calling it again is harmless.

    Inside a job, the job's policy holds. Outside one, `policy` starts a run on `gpus` (nvidia-smi's
    indices or UUIDs; by default the visible ones), until `stop()`, a `with` block's end or exit.
    """
    from dynapower.tracing.session import start

    return start(policy, gpus)


def phase(name: str | None) -> "Phase":
    """Says which phase of its policy the job is in, on this node. Never raises, and never waits.

    None lets DynaPower recognise the phase again. A `with` block goes back to the phase before.
    """
    from dynapower.tracing.phases import name_phase

    return name_phase(name)
