"""Finds the phases of a policy that will not start as its author expects."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from dynapower.policy.schema import Application, Global, Policy


def phase_doubts(policy: Policy, site: Global, profiles: Sequence[Application]) -> Iterator[str]:
    for before, phase in pairwise(policy.phases):
        if not (before.kernels or phase.kernels):
            yield f"{policy.name}: nothing starts the phase {phase.name}. Give it kernels"
