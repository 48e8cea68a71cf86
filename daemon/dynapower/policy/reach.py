"""Finds the phases of a policy that will not start as its author expects.

What starts a phase is decided in control/signs.py.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from dynapower.policy.applications import known_phases, profiles_of
from dynapower.policy.schema import Application, Global, PhaseSigns, Policy

_DEMANGLED = re.compile(r"::|[<>(), ]")


def phase_doubts(policy: Policy, site: Global, profiles: Sequence[Application]) -> Iterator[str]:
    known = known_phases(profiles_of(policy, profiles))
    is_traced = site.probe and policy.probe is not False
    doubts = [
        *_against_profile(policy.phases, known),
        *_unreached(policy.phases, is_traced),
        *(() if known else _lacking_profile(policy.phases, profiles)),
    ]
    return (f"{policy.name}: {doubt}" for doubt in doubts)


def _against_profile(
    phases: Sequence[PhaseSigns], known: Mapping[str, PhaseSigns]
) -> Iterator[str]:
    own = {phase.name.lower(): phase for phase in phases}
    unused = [name for name in known if name not in own]
    for name, phase in own.items():
        if name not in known and (close := get_close_matches(name, unused, n=1)):
            unused.remove(close[0])
            meant = known[close[0]].name
            yield f"its application has no phase {phase.name}. Did you mean {meant!r}?"
    if not phases or phases[0].name.lower() not in known or _lasts(phases[0]):
        return
    first, missing = phases[0].name, [known[name].name for name in unused if _lasts(known[name])]
    if missing and not any(map(_lasts, phases)):
        yield f"the phase {first} will last for the whole job. Add the phase {missing[0]}"
    elif first.lower() != next(iter(known)):
        yield f"the phase {first} is listed first, so the job will start in it"


def _unreached(phases: Sequence[PhaseSigns], is_traced: bool) -> Iterator[str]:
    follows_an_end = True  # as the first phase does, in effect
    for index, phase in enumerate(phases):
        why = _why_no_sign(phase, phases[:index], is_traced)
        is_reached = why is None or (follows_an_end and not _lasts(phase))
        if not is_reached:
            calls = f'`dynapower phase {phase.name}` or `dynapower.phase("{phase.name}")`'
            cure = "`kernels:` and the probe" if not is_traced else "`kernels:` of its own"
            problem = f"nothing starts the phase {phase.name} by itself{why}"
            yield f"{problem}. It needs {cure}, or the job must call {calls}"
        follows_an_end = is_reached and _lasts(phase)


def _why_no_sign(phase: PhaseSigns, earlier: Sequence[PhaseSigns], is_traced: bool) -> str | None:
    """A clause to append. None if a sign of its own can start it."""
    busy = [each.name for each in earlier if each.while_busy]
    if phase.while_busy and not busy:
        return None
    patterns = {pattern.lower() for pattern in (*phase.kernels, *phase.starts_on)}
    if not patterns:
        return f", since a busy GPU starts {busy[0]}" if phase.while_busy else ""
    if not is_traced:
        return ", since `probe: false` hides its kernels"
    if all(_DEMANGLED.search(pattern) for pattern in patterns):
        return ", since kernels' names are matched mangled, with no `::`, `<` or space"
    for each in earlier:
        if patterns <= {pattern.lower() for pattern in each.kernels}:
            return f", since its kernels start {each.name}"
    return None


def _lacking_profile(
    phases: Sequence[PhaseSigns], profiles: Sequence[Application]
) -> Iterator[str]:
    bare = {phase.name.lower() for phase in phases if not _lasts(phase)}
    for profile in profiles:
        if len(bare) > 1 and any(_lasts(e) and e.name.lower() in bare for e in profile.phases):
            yield f"if its phases are those of {profile.name}, add `application: {profile.name}`"


def _lasts(phase: PhaseSigns) -> bool:
    """Whether it goes on for as long as its signs do, and then ends."""
    return bool(phase.kernels or phase.while_busy)
