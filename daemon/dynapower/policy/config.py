"""Loads the configuration: the main file, policies.d beside it, and the built-in policies."""

import grp
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from dynapower.errors import DynaPowerError
from dynapower.policy import schema
from dynapower.policy.applications import completed
from dynapower.policy.document import Document, Place
from dynapower.policy.reach import phase_doubts
from dynapower.text import did_you_mean, printable

BUILT_IN = Path(__file__).with_name("builtin.yaml")
PROFILES = Path(__file__).with_name("applications.yaml")
MOST_FILES, MOST_PROBLEMS = 200, 20

_File = TypeVar("_File", bound=schema.PolicyFile)
_SECTIONS: dict[str | int, type[schema.Section]] = {
    "daemon": schema.Daemon,
    "global": schema.Global,
    "policies": schema.Policy,
    "match": schema.Match,
    "phases": schema.Phase,
    "permissions": schema.Permission,
    "applications": schema.Application,
}
_WORDING = {
    "missing": "this is required",
    "model_type": "write keys and values here",
    "tuple_type": "write a list here, each item starting with '- '",
    "string_type": "write one word or line of text here",
    "path_type": "write a path here",
    "bool_parsing": "write true or false",
    "bool_type": "write true or false",
}


@dataclass(frozen=True)
class Config:
    daemon: schema.Daemon
    site: schema.Global
    # By name in lower case, in the order in which they are matched.
    policies: Mapping[str, schema.Policy]
    permissions: tuple[schema.Permission, ...] = ()
    applications: tuple[schema.Application, ...] = ()

    def tests(self, key: str) -> bool:
        """Whether any `match` looks at that fact."""
        matches = [p.match for p in self.policies.values()] + [p.match for p in self.permissions]
        return any(getattr(match, key) for match in matches)

    @property
    def default_policy(self) -> schema.Policy:
        if limit := self.site.default_power_limit:
            return schema.Policy.model_construct(name="default", power_limit=limit)
        return self.policies[(self.site.default_policy or "observe").lower()]

    def doubts(self) -> Iterator[str]:
        """What is allowed, but is likely a slip."""
        for group in dict.fromkeys(self.daemon.groups):
            try:
                grp.getgrnam(group)
            except (KeyError, ValueError):
                key = "run_group" if group == self.daemon.run_group else "daemon"
                yield f"{key}: this machine has no group {printable(group, 70)!r}"
        for policy in self.policies.values():
            yield from phase_doubts(policy, self.site, self.applications)


def load_config(path: Path | None) -> Config:
    """With no path, the defaults and built-in policies. A file in policies.d is read alone."""
    main, documents = schema.ConfigFile.model_validate({}), []
    if path and path.absolute().parent.name == "policies.d":
        documents.append(Document(path))
        main = main.model_copy(update=dict(_validate(documents[0], schema.PolicyFile)))
    elif path:
        documents.append(Document(path))
        main = _validate(documents[0], schema.ConfigFile)
        documents += [Document(extra) for extra in _policy_files(path)]
    policies: dict[str, schema.Policy] = {}
    places: dict[str, str] = {}
    profiles: dict[str, schema.Application] = {}
    for document in documents:
        file = main if document is documents[0] else _validate(document, schema.PolicyFile)
        for index, policy in enumerate(file.policies):
            key, where = policy.name.lower(), document.where(("policies", index, "name"))
            if key in policies:
                raise DynaPowerError(f"{where}: {policy.name} is also defined at {places[key]}")
            policies[key], places[key] = policy, where
        profiles |= {profile.name.lower(): profile for profile in file.applications}
    for profile in _validate(Document(PROFILES), schema.PolicyFile).applications:
        profiles.setdefault(profile.name, profile)
    applications = tuple(profiles.values())
    policies = {key: completed(policy, applications) for key, policy in policies.items()}
    for policy in _validate(Document(BUILT_IN), schema.PolicyFile).policies:
        policies.setdefault(policy.name, policy)
    default = main.site.default_policy
    if default is not None and default.lower() not in policies:
        where = documents[0].where(("global", "default_policy"))
        problem = f"default_policy: there is no policy named {printable(default, 70)!r}"
        raise DynaPowerError(f"{where}: {problem}.{did_you_mean(default, policies)}")
    return Config(main.daemon, main.site, policies, main.permissions, applications)


def load_daemon_section(path: Path | None) -> schema.Daemon:
    """A mistake in a policy must not keep anyone from the daemon's records."""
    if path is None:
        return schema.Daemon()
    document = Document(path)
    if isinstance(document.content, dict):
        kept = (key for key in document.content if key not in (_SECTIONS.keys() - {"daemon"}))
        document.content = {key: document.content[key] for key in kept}
        document.blanks = [place for place in document.blanks if place[0] == "daemon"]
    return _validate(document, schema.ConfigFile).daemon


def _policy_files(path: Path) -> list[Path]:
    folder = path.parent / "policies.d"
    try:
        found = sorted(folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise DynaPowerError(f"cannot read {folder}: {error.strerror}") from error
    found = [p for p in found if p.suffix in (".yaml", ".yml") and not p.name.startswith(".")]
    if len(found) > MOST_FILES:
        raise DynaPowerError(f"{folder} holds more than the limit of {MOST_FILES} files")
    return found


def _validate(document: Document, model: type[_File]) -> _File:
    # A section may be empty. A setting left blank, such as a ceiling, is likely a slip.
    problems = [
        f"{document.where(place)}: {printable(str(place[-1]), 60)} has no value"
        for place in document.blanks
        if place[-1] not in _SECTIONS
    ]
    try:
        file = model.model_validate(document.content)
        if not problems:
            return file
    except ValidationError as error:
        found = error.errors(include_url=False)
        problems += [f"{document.where(e['loc'])}: {_explain(e, model)}" for e in found[:100]]
    raise DynaPowerError("\n".join(problems[:MOST_PROBLEMS]))


def _explain(error: Mapping[str, Any], top: type[schema.Section]) -> str:
    place: Place = error["loc"]
    keys = [key for key in place if isinstance(key, str)]
    if error["type"] == "extra_forbidden":
        section = _SECTIONS[keys[-2]] if len(keys) > 1 else top
        return _unknown_key(keys[-1], section)
    problem = _WORDING.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return f"{keys[-1]}: {problem}" if keys else problem


def _unknown_key(key: str, section: type[schema.Section]) -> str:
    known = [field.alias or name for name, field in section.model_fields.items()]
    homes = [name for name, other in _SECTIONS.items() if key in other.model_fields]
    if homes:
        advice = f" It belongs under {homes[0]}."
    elif section is schema.PolicyFile and key in _SECTIONS:
        advice = " It belongs in the main file."
    else:
        advice = did_you_mean(key, known) or f" The keys here are {', '.join(known)}."
    return f"unknown key {printable(key, 60)!r}.{advice}"
