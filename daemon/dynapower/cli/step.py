"""A job's step on this node, as the SPANK plugin describes it to `dynapower-hook`."""

import os
from collections.abc import Mapping
from typing import NamedTuple

# Slurm numbers its own steps, such as the batch script, from the top of 32 bits.
FIRST_OF_SLURMS_STEPS = 0xFFFFFFF0
# JOB@HOST, which a step's tasks have once the plugin has seen to it. Steps that they start inherit
# it, even under --export=NONE, because of how the name begins.
SERVED = "SLURM_DYNAPOWER_SERVED"
# srun puts each of its own options in a variable with this prefix.
_OPTION = "SLURM_DYNAPOWER_"


class Step(NamedTuple):
    job_id: str
    # The batch script, or the shell that salloc opens on a node.
    is_script: bool
    is_on_first_node: bool
    command: list[str]
    environ: dict[str, str]

    @property
    def mark(self) -> str:
        return f"{self.job_id}@{os.uname().nodename}"

    @property
    def speaks_for_job(self) -> bool:
        """A step does unless another of the same job, or of the same component, started it."""
        is_inner = self.environ.get(SERVED, "").startswith(f"{self.job_id}@")
        return self.is_script or (self.is_on_first_node and not is_inner)


def read_step(sent: bytes) -> Step:
    """Each text ends in a NUL, and starts with F for a fact, C for a word or E for a variable."""
    texts = os.fsdecode(sent).split("\0")

    def pairs(letter: str) -> dict[str, str]:
        return dict(text[1:].partition("=")[::2] for text in texts if text.startswith(letter))

    facts = pairs("F")
    is_script = int(facts["step"]) >= FIRST_OF_SLURMS_STEPS
    command = [] if is_script else [text[1:] for text in texts if text.startswith("C")]
    return Step(str(int(facts["job"])), is_script, facts["node"] == "0", command, pairs("E"))


def option_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The name of each variable that holds an option of the step's, by the option's key."""
    names = (name for name in environ if name.startswith(_OPTION) and name != SERVED)
    return {name.removeprefix(_OPTION).lower(): name for name in names if name.isidentifier()}


def is_served(environ: Mapping[str, str]) -> bool:
    """Whether the plugin does the task hooks' work on this node."""
    return environ.get(SERVED, "").endswith(f"@{os.uname().nodename}")
