"""Whether one `match` plainly takes every job that another does."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from dynapower.policy.schema import Match


class Names:
    """The names that some patterns fit."""

    def __init__(self, patterns: Sequence[str], is_exact: bool = False) -> None:
        self._patterns = {each if is_exact else each.lower() for each in patterns}
        self._wild = {each for each in self._patterns if is_wild(each)}
        self.is_everything = "*" in self._patterns

    def covers(self, other: "Names") -> bool:
        return self.is_everything or all(
            each in self._patterns or self._fits(each) for each in other._patterns
        )

    def _fits(self, narrower: str) -> bool:
        # Only a * is sure to take whatever another pattern's wildcards stand for.
        if "[" in narrower:
            return False
        wild = self._wild
        if is_wild(narrower):
            wild = {each for each in wild if "?" not in each and "[" not in each}
        return any(fnmatchcase(narrower, each) for each in wild)


class Jobs:
    """The jobs that a `match` fits."""

    def __init__(self, match: Match) -> None:
        tests = {key: Names(each, key in Match.EXACT) for key, each in match.tests.items()}
        self._tests = {key: names for key, names in tests.items() if not names.is_everything}

    def covers(self, other: "Jobs") -> bool:
        return self._tests.keys() <= other._tests.keys() and all(
            names.covers(other._tests[key]) for key, names in self._tests.items()
        )


def is_wild(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")
