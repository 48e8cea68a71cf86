"""What a configuration may say, but most likely by a slip."""

import grp
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import chain, islice

from dynapower.policy.applications import is_among, profiles_of
from dynapower.policy.config import Config
from dynapower.policy.overlap import Jobs, Names
from dynapower.policy.reach import phase_doubts
from dynapower.policy.schema import Global, Match, Permission, Policy, Rule
from dynapower.policy.units import Limit
from dynapower.text import did_you_mean, printable

MOST_DOUBTS = 50
# No GPU's limit can be set this low. Some write 1.200 for 1200.
_TOO_LOW_W = 10
_GPU_NAME = re.compile(r"[*?\[]|nvidia|tesla|quadro|geforce|grid|titan", re.IGNORECASE)


def doubts_of(config: Config) -> Iterator[str]:
    matched = (p for p in config.policies.values() if p.mandatory or p.match.tests or p.application)
    claims = [_Claim(policy, config) for policy in sorted(matched, key=lambda p: not p.mandatory)]
    found = chain(_of_site(config), _of_policies(config, claims), _of_permissions(config, claims))
    yield from islice(found, MOST_DOUBTS)
    if next(found, None):
        yield f"there are more warnings than these {MOST_DOUBTS}"


def _at(config: Config, place: tuple[str, str | int], doubts: Iterable[str]) -> Iterator[str]:
    where = config.origins.get(place)
    return (printable(f"{where}: {doubt}" if where else doubt, 1000) for doubt in doubts)


def _of_site(config: Config) -> Iterator[str]:
    for group in dict.fromkeys(config.daemon.groups):
        try:
            grp.getgrnam(group)
        except (KeyError, ValueError):
            lists = (k for k, v in config.daemon if k.endswith("_groups") and group in v)
            key = next(lists, "run_group")
            doubt = f"{key}: this machine has no group {printable(group, 70)!r}"
            yield from _at(config, ("daemon", key), [doubt])
    for key in ("default_power_limit", "min_power_limit", "max_power_limit"):
        doubts = _of_limit(key, getattr(config.site, key), config.site)
        yield from _at(config, ("global", key), doubts)
    for path in config.strays:
        yield f"{printable(str(path))} is not read. Only files named *.yaml or *.yml there are"


def _of_limit(label: str, limit: Limit | None, site: Global) -> Iterator[str]:
    """Watts and shares cannot be compared without the GPU."""
    if limit is None:
        return
    low, high = site.min_power_limit, site.max_power_limit
    if not limit.is_share and limit.amount < _TOO_LOW_W:
        yield f"{label}: {limit} is less than any GPU takes. Check the unit and the decimal point"
    elif low and low.is_above(limit):
        yield f"{label}: {limit} is below min_power_limit, so {low} is used"
    elif limit.is_above(high):
        yield f"{label}: {limit} is above max_power_limit, so {high} is used"


def _of_policies(config: Config, claims: list["_Claim"]) -> Iterator[str]:
    for key, policy in config.policies.items():
        yield from _at(config, ("policies", key), _of_policy(policy, config))
    for index, claim in enumerate(claims):
        if winner := next((c for c in claims[:index] if c.beats(claim)), None):
            name, other = claim.policy.name, winner.policy.name
            why, cure = "comes first", f"Narrow {other}, or move {name} above it"
            if winner.policy.mandatory and not claim.policy.mandatory:
                why, cure = "is mandatory", f"Narrow {other}"
            doubt = f"{name} never matches: {other} {why} and takes all its jobs. {cure}"
            yield from _at(config, ("policies", name.lower()), [doubt])


def _of_policy(policy: Policy, config: Config) -> Iterator[str]:
    rules: list[Rule] = [policy, *policy.phases]
    for rule in rules:
        label = policy.name if rule is policy else f"{policy.name}, phase {rule.name}"
        yield from _of_limit(label, rule.power_limit, config.site)
    if policy.clock_ceiling and not config.site.allow_clock_control and not config.is_fragment:
        cure = "Set allow_clock_control: true under global"
        yield f"{policy.name}: clock_ceiling is ignored, as the site does not allow it. {cure}"
    for key in ("sm_concurrency", "memory_bandwidth"):
        if getattr(policy, key):
            yield f"{policy.name}: {key} is ignored, as no GPU has such a control"
    yield from (f"{policy.name}: {doubt}" for doubt in _of_match(policy.match))
    yield from (f"{policy.name}: {doubt}" for doubt in _of_application(policy, config))
    yield from phase_doubts(policy, config.site, config.applications)


def _of_application(policy: Policy, config: Config) -> Iterator[str]:
    """Any program's name will do, so only one that is nearly a profile's is doubted."""
    if profiles_of(policy, config.applications):
        return
    known = [profile.name.lower() for profile in config.applications]
    for name in policy.application:
        if close := get_close_matches(name[:70].lower(), known, n=1, cutoff=0.85):
            yield f"application {printable(name, 70)!r} has no profile. Did you mean {close[0]!r}?"


def _of_match(match: Match) -> Iterator[str]:
    for key, patterns in match.tests.items():
        for pattern in patterns:
            shown = f"{key} {printable(pattern, 70)!r}"
            if re.search(r"[|{}$;]|^[!^]|\.\*$" + r"|\s" * (key != "gpu"), pattern):
                yield f"{shown} is read as one name, with * ? and [ ] alone. For several: [a, b]"
            elif key == "gpu" and not _GPU_NAME.match(pattern):
                cure = f'Write "*{printable(pattern.strip("*"), 70)}*"'
                yield f"{shown} must fit a whole name, such as 'NVIDIA H100 80GB HBM3'. {cure}"


class _Claim:
    """The jobs that a policy takes without being named."""

    def __init__(self, policy: Policy, config: Config) -> None:
        self.policy, self.jobs = policy, Jobs(policy.match)
        self._applications = Names(policy.application) if policy.application else None
        # Its application gets a job the policy only where the job may choose it.
        self._is_open = all(_lets(each, policy.name) for each in config.permissions)

    def beats(self, later: "_Claim") -> bool:
        mine, theirs = self._applications, later._applications
        if mine and not (self._is_open and theirs and mine.covers(theirs)):
            return False
        return self.jobs.covers(later.jobs)


def _of_permissions(config: Config, claims: list[_Claim]) -> Iterator[str]:
    earlier: list[Jobs] = []
    for index, permission in enumerate(config.permissions):
        jobs = Jobs(permission.match)
        takers = [c.policy for c in claims if not c.policy.application and c.jobs.covers(jobs)]
        doubts = [*_of_match(permission.match), *islice(_of_names(permission, config), MOST_DOUBTS)]
        first = next((at for at, each in enumerate(earlier) if each.covers(jobs)), None)
        if first is not None:
            where = config.origins.get(("permissions", first), f"place {first + 1}")
            doubts.append(f"this never applies: {where} takes all its jobs first. Move it above")
        elif mandated := [policy.name for policy in takers if policy.mandatory]:
            doubts.append(f"this never applies: {mandated[0]} is mandatory for all its jobs")
        else:
            doubts += _of_escapes(permission, takers[0] if takers else config.default_policy)
        yield from _at(config, ("permissions", index), (f"permissions: {d}" for d in doubts))
        earlier.append(jobs)


def _of_names(permission: Permission, config: Config) -> Iterator[str]:
    for key in ("allow", "deny"):
        for pattern in getattr(permission, key):
            if not any(is_among(name, [pattern]) for name in config.policies):
                advice = did_you_mean(pattern, config.policies)
                doubt = f"{key} {printable(pattern, 70)!r} names no policy"
                yield f"{doubt}.{advice}" if advice else doubt


def _of_escapes(permission: Permission, unasked: Policy) -> Iterator[str]:
    """`unasked` is what its jobs get if they ask for nothing."""
    barred = [name for name in ("off", "observe") if not _lets(permission, name)]
    if len(barred) == 1:
        left = "observe" if barred == ["off"] else "off"
        if left not in map(str.lower, permission.allow):
            cure = "Deny both, or name it under allow"
            yield f"{barred[0]} is denied, but {left} also leaves a job unsteered. {cure}"
    elif barred and unasked.mode and not _lets(permission, unasked.name):
        problem = f"off and observe are denied, but a job that asks for nothing gets {unasked.name}"
        yield f"{problem}. Set default_policy, or give a policy the same match"


def _lets(permission: Permission, name: str) -> bool:
    return is_among(name, permission.allow) and not is_among(name, permission.deny)
