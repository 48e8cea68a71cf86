"""Which policy a job gets: the one it names, else the first that matches, else the default."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from dynapower.policy.config import Config
from dynapower.policy.schema import Policy
from dynapower.text import did_you_mean, printable

_IN_COMMENT = re.compile(r"(?<![\w-])dynapower ?[:=] ?([^\s,;\"']*)", re.IGNORECASE)
_OBSERVE = Policy(name="observe", mode="observe")


@dataclass(frozen=True)
class JobFacts:
    user: str = ""
    account: str = ""
    partition: str = ""
    # These two are the job's own word.
    requested: str | None = None
    application: str = ""


class Choice(NamedTuple):
    policy: Policy
    # What the job's owner should be told.
    notice: str | None = None


def requested_in(comment: str) -> str | None:
    found = _IN_COMMENT.search(comment)
    return found[1].rstrip(".") if found else None


def choose(config: Config, job: JobFacts) -> Choice:
    if job.requested is None:
        matching = (policy for policy in config.policies.values() if _matches(policy, job))
        return Choice(next(matching, None) or config.default_policy)
    if policy := config.policies.get(job.requested.lower()):
        return Choice(policy)
    advice = did_you_mean(job.requested, config.policies)
    advice = advice or f" Choose from: {printable(', '.join(config.policies))}."
    name = printable(job.requested, 70)
    return Choice(_OBSERVE, f"There is no policy {name!r}, so this job is only observed.{advice}")


def _matches(policy: Policy, job: JobFacts) -> bool:
    tests: list[tuple[Sequence[str], str]] = [
        (policy.match.partition, job.partition),
        (policy.match.account, job.account),
        (policy.match.user, job.user),
        ([pattern.lower() for pattern in policy.application], job.application.lower()),
    ]
    results = [any(fnmatchcase(fact, p) for p in patterns) for patterns, fact in tests if patterns]
    return bool(results) and all(results)
