"""Recognises an application by its programs, and fills in the phases that its profile knows."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import translate
from functools import lru_cache

from dynapower.policy.schema import Application, Phase, PhaseSigns, Policy

# Linux keeps this much of a process's name.
PROCESS_NAME_BYTES = 15


def is_among(name: str, patterns: Iterable[str], is_exact: bool = False) -> bool:
    return bool(_joined(tuple(patterns), is_exact).match(name if is_exact else name.lower()))


def recogniser(name: str, profiles: Iterable[Application]) -> Callable[[Policy], bool]:
    """Tells whether a policy is for `name`: a program's, or what a job calls itself."""
    if not name:
        return lambda _: False
    known_as = [profile.name for profile in profiles if _is_program(name, profile.programs)]
    return lambda policy: (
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


def _is_program(name: str, patterns: tuple[str, ...]) -> bool:
    return is_among(name, patterns) or name.lower() in _cut_short(patterns)


# A configuration has fewer lists than this, so each is worked out once.
@lru_cache(8192)
def _joined(patterns: tuple[str, ...], is_exact: bool) -> re.Pattern[str]:
    each = (translate(pattern if is_exact else pattern.lower()) for pattern in patterns)
    return re.compile("|".join(each) or "(?!)")


@lru_cache(8192)
def _cut_short(patterns: tuple[str, ...]) -> frozenset[str]:
    starts = (pattern.lower().encode(errors="replace")[:PROCESS_NAME_BYTES] for pattern in patterns)
    return frozenset(s.decode(errors="replace") for s in starts if len(s) == PROCESS_NAME_BYTES)
