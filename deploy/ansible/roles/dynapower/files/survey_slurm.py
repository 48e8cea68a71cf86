"""Prints where our hooks go beside the site's, and what slurm.conf lacks. It changes nothing.

It runs on the node's default Python, which may be 3.9, and before DynaPower is installed.
"""

from __future__ import annotations

import fnmatch
import glob
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

HOOKS = {
    "Prolog": "prolog",
    "Epilog": "epilog",
    "TaskProlog": "task-prolog",
    "TaskEpilog": "task-epilog",
}
WRAPPERS = "/usr/local/libexec/dynapower"
USUAL_CONFS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
# Slurm runs a glob's matches in reverse order. Our prolog must run last, and our epilog first.
STEMS = {"Prolog": ("00", "0"), "Epilog": ("zz", "zzz", "99", "999")}

given = json.loads(sys.argv[1])
files: list[dict[str, Any]] = []
stale: list[str] = []
lacking: list[str] = []
problems: list[str] = []


def text_of(path: str | Path) -> str:
    with suppress(OSError), Path(path).open(errors="replace") as file:
        return file.read(16_000_000)
    return ""


def lines_of(path: Path, depth: int = 0) -> Iterator[str]:
    """With no comments, and with what it includes."""
    text = re.sub(r"(?<!\\)#.*", "", text_of(path))
    cluster = re.search(r"(?i)\bClusterName\s*=\s*(\S+)", text)
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        included = re.match(r"(?i)\s*include\s+(\S+)", line)
        if included and depth < 8:
            name = included[1].replace("%c", cluster[1].lower() if cluster else "*")
            for each in matches(str(path.parent / name)):
                yield from lines_of(Path(each), depth + 1)
        else:
            yield line


def values(key: str, text: str) -> list[str]:
    found = re.findall(rf'(?im)(?:^|[ \t]){key}(?:\[\d+\])?[ \t]*=[ \t]*"?([^\s"]+)', text)
    return [value for value in found if value != "(null)"]


def matches(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern), key=os.fsencode)  # noqa: PTH207


def is_ours(path: str) -> bool:
    return given["mark"] in text_of(path)


def needs_product(path: str) -> bool:
    """Whether a hook is, or calls, a file that removal deletes. The role's own look first."""
    is_inside = any(f"{given['prefix']}/" in each for each in (path, os.path.realpath(path)))
    code = re.sub(r"(?m)^\s*#.*", "", text_of(path))
    return is_inside or (not is_ours(path) and f"{given['prefix']}/share/dynapower/slurm" in code)


def in_force() -> str:
    """What the controller has, which the file may be ahead of."""
    environment = {**os.environ, **({"SLURM_CONF": conf} if conf else {})}
    with suppress(OSError, subprocess.TimeoutExpired):
        show = ["scontrol", "show", "config"]
        done = subprocess.run(show, env=environment, capture_output=True, timeout=15)
        return os.fsdecode(done.stdout)
    return ""


def place_in(pattern: str, key: str) -> str | None:
    """A path that the glob matches, at the right end of the site's scripts."""
    folder, _, shape = pattern.rpartition("/")
    theirs = [path for path in matches(pattern) if not is_ours(path)]
    other = "Epilog" if key == "Prolog" else "Prolog"
    if key not in STEMS or "*" not in shape or not Path(folder).is_dir():
        return None
    for stem in STEMS[key]:
        middle = f"{stem}-dynapower"
        for name in (middle, f"{middle}.sh", shape.replace("*", middle, 1)):
            path = f"{folder}/{name}"
            ordered = sorted([*theirs, path], key=os.fsencode, reverse=key == "Epilog")
            is_plain = not re.search(r"[][*?]", name) and fnmatch.fnmatchcase(name, shape)
            is_shared = any(fnmatch.fnmatchcase(path, each) for each in values(other, settings))
            if is_plain and not is_shared and ordered[0] == path and path not in theirs:
                return path
    return None


def plan(key: str, name: str) -> None:
    listed, wrapper = values(key, settings), f"{WRAPPERS}/{name}"
    site = given["site_hooks"].get(key)
    if site and (not re.fullmatch(r"/[\w./*?\[\]+@-]+", site) or site.startswith(WRAPPERS)):
        problems.append(f"dynapower_site_hooks: {key} must be the full path of the site's own.")
        return
    found = [path for value in listed for path in matches(value)]
    if any(map(needs_product, found)) or any(map(needs_product, listed)):
        # It was set up by hand, and needs no wrapper. One is there to move to.
        files.append({"path": wrapper, "name": name, "site": site or ""})
        return
    if len(listed) > 1 and key in STEMS:
        end, position = ("last", -1) if key == "Prolog" else ("first", 0)
        if listed[position] != wrapper:
            lacking.append(f"{key}={wrapper}  # as the {end} {key} line")
        files.append({"path": wrapper, "name": name, "site": ""})
        return
    now = listed[-1] if listed else ""
    pattern = (now or site or "") if now != wrapper else ""
    if place := place_in(pattern, key):
        files.append({"path": place, "name": name, "site": ""})
        stale.extend(path for path in matches(pattern) if is_ours(path) and path != place)
        lacking.extend([] if now or not settings else [f"{key}={pattern}"])
        return
    if now not in ("", wrapper, site):
        problems.append(
            f"slurm.conf has {key}={now}. So that our wrapper calls it on every node, "
            f"add `{key}: {now}` to dynapower_site_hooks."
        )
    elif now == wrapper and site is None and "\nsite=" in text_of(wrapper):
        problems.append(
            f"{wrapper} calls a hook of the site's, and dynapower_site_hooks has no {key}. "
            "Name it there, or give '' to drop it."
        )
    elif site and not matches(site) and not given["is_image"]:
        problems.append(f"dynapower_site_hooks: {site} is not on this node. Correct the path.")
    files.append({"path": wrapper, "name": name, "site": site or ""})
    lacking.extend([] if now == wrapper else [f"{key}={wrapper}"])


def plan_removal() -> dict[str, list[str]]:
    named = {value for key in HOOKS for value in values(key, f"{settings}\n{live}")}
    needed = {path for value in named for path in (value, *matches(value)) if needs_product(path)}
    problems.extend(
        f"Slurm runs {path}, and would drain the node without DynaPower's files. Take it or its "
        "call out, and run `scontrol reconfigure`."
        for path in sorted(needed)
    )
    patterns = {*named, *filter(None, given["site_hooks"].values()), f"{WRAPPERS}/*"}
    ours = {path for pattern in patterns for path in matches(pattern) if is_ours(path)}
    # A glob that matches nothing fails as a missing script does.
    kept = {path for value in named if set(matches(value)) <= ours for path in matches(value)}
    if Path(given["plugin"]).exists():
        ours.add(given["plugin"])
        kept |= {given["plugin"]} if lists_plugin() else set()
    kept = kept if settings or given["is_image"] else ours
    return {"idle": sorted(ours - kept), "named": sorted(kept)}


def lists_plugin() -> bool:
    """Other than in the file that the role itself edits."""
    stack = Path(conf).parent / (values("PlugStackConfig", settings) or ["plugstack.conf"])[-1]
    own = text_of(given["plugstack"]).count("spank_dynapower.so") if given["plugstack"] else 0
    return "\n".join(lines_of(stack)).count("spank_dynapower.so") > own


conf = given["conf"] or os.environ.get("SLURM_CONF") or next(filter(text_of, USUAL_CONFS), "")
if conf and not text_of(conf):
    sys.exit(f"cannot read {conf}. Correct dynapower_slurm_conf")
is_removal = given["state"] == "absent"
live = in_force() if (is_removal or not conf) and not given["is_image"] else ""
settings = "\n".join(lines_of(Path(conf))) if conf else live
answer: dict[str, Any] = {"files": files, "stale": stale, "lacking": lacking}
if is_removal:
    answer.update(plan_removal())
else:
    for key, name in HOOKS.items():
        is_named = f"{WRAPPERS}/{name}" in values(key, settings)
        if key in STEMS or is_named or not given["has_spank"]:
            plan(key, name)
    flags = ",".join(values("PrologFlags", settings)[-1:])
    if not {"alloc", "contain", "x11", "runinjob"} & set(flags.lower().split(",")):
        lacking.append(f"PrologFlags={flags},Alloc" if flags else "PrologFlags=Alloc")
    written = [each["path"] for each in files] + [given["plugin"]] * given["has_spank"]
    # One that exists keeps its mode.
    answer["folders"] = sorted({str(p.parent) for p in map(Path, written) if not p.parent.exists()})
    answer["lacks_plugin"] = given["has_spank"] and not given["plugstack"] and not lists_plugin()
if problems:
    sys.exit("\n".join(problems))
print(json.dumps(answer))
