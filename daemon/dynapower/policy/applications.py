"""Recognises an application by its programs, and fills in the phases that its profile knows."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from dynapower.policy.schema import Application, Phase, PhaseSigns, Policy

# Linux keeps this much of a process's name.
PROCESS_NAME_BYTES = 15


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def is_for(policy: Policy, name: str, profiles: Iterable[Application]) -> bool:
    """`name` is a program's, or what a job calls itself."""
    known_as = (profile.name for profile in profiles if _is_program(name, profile.programs))
    return bool(name) and (
        _is_program(name, policy.application)
        or any(is_among(each, policy.application) for each in known_as)
    )


def profiles_of(policy: Policy, profiles: Iterable[Application]) -> list[Application]:
    """A policy may give its application by the profile's name or by one of its programs."""
    return [
        profile
        for profile in profiles
        if any(is_among(name, policy.application) for name in (profile.name, *profile.programs))
        or any(is_among(name, profile.programs) for name in policy.application)
    ]


def known_phases(profiles: Iterable[Application]) -> dict[str, PhaseSigns]:
    """By name in lower case, in the order in which they run."""
    known: dict[str, PhaseSigns] = {}
    for profile in profiles:
        for signs in profile.phases:
            known.setdefault(signs.name.lower(), signs)
    return known


def completed(policy: Policy, profiles: Sequence[Application]) -> Policy:
    """The phases that its profile knows take from it their order, and each sign they leave out."""
    known = known_phases(profiles_of(policy, profiles))
    own = {phase.name.lower(): phase for phase in policy.phases}
    if len(own) < len(policy.phases):
        return policy
    filled = (_filled(own[name], signs, policy) for name, signs in known.items() if name in own)
    phases = [next(filled) if name in known else phase for name, phase in own.items()]
    return policy.model_copy(update={"phases": tuple(phases)})


def _filled(phase: Phase, signs: PhaseSigns, policy: Policy) -> Phase:
    update = {key: value for key, value in signs if key not in phase.model_fields_set}
    if policy.probe is False and not update.get("while_busy", phase.while_busy):
        # Nothing could see them, and the policy would not be valid when its job's record is read.
        update.pop("kernels", None)
    return phase.model_copy(update=update)


def _is_program(name: str, patterns: Sequence[str]) -> bool:
    may_be_cut = len(name.encode(errors="replace")) == PROCESS_NAME_BYTES
    return is_among(name, patterns) or (
        may_be_cut and any(pattern.lower().startswith(name.lower()) for pattern in patterns)
    )
