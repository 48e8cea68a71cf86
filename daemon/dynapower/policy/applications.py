"""Recognises an application by its programs, and fills in the phases that its profile knows."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from dynapower.policy.schema import Application, Phase, Policy


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def is_for(policy: Policy, name: str, profiles: Iterable[Application]) -> bool:
    """`name` is a program's, or what a job calls itself."""
    known_as = (profile.name for profile in profiles if is_among(name, profile.programs))
    return bool(name) and any(is_among(each, policy.application) for each in (name, *known_as))


def completed(policy: Policy, profiles: Sequence[Application]) -> Policy:
    """A phase that names no kernels takes what its application's profile says of that phase."""
    known = {
        phase.name: phase
        for profile in reversed(profiles)
        if any(is_among(name, policy.application) for name in (profile.name, *profile.programs))
        for phase in profile.phases
    }

    def filled(phase: Phase) -> Phase:
        if phase.kernels or phase.name not in known:
            return phase
        return phase.model_copy(update=dict(known[phase.name]))

    return policy.model_copy(update={"phases": tuple(map(filled, policy.phases))})
