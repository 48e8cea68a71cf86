"""The role's plan for each shape of slurm.conf, and the scripts that it writes."""

import json
import re
import shlex
import subprocess
import sys

import jinja2
import pytest
import yaml

from tests.support.manual import page
from tests.support.needs import ROOT

ROLE, WRAPPERS = ROOT / "deploy/ansible/roles/dynapower", "/usr/local/libexec/dynapower"
MARK = "# Written by the role."


@pytest.fixture
def survey(tmp_path):
    """Its answer, or its refusal. `@` stands for the test's folder, and `files` are made there."""

    def survey(conf, files=(), state="present", **site_hooks):
        for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.replace("@", str(tmp_path)))
        (tmp_path / "slurm.conf").write_text(
            f"PrologFlags=X11\n{conf}\n".replace("@", str(tmp_path))
        )
        question = {"state": state, "prefix": "@/opt", "mark": MARK, "conf": "@/slurm.conf"}
        question |= {"site_hooks": site_hooks, "plugin": "@/spank_dynapower.so", "plugstack": ""}
        question |= {"has_spank": True, "is_image": False}
        text = json.dumps(question).replace("@", str(tmp_path))
        command = [sys.executable, ROLE / "files/survey_slurm.py", text]
        # No scontrol is on this PATH.
        done = subprocess.run(command, env={"PATH": ""}, capture_output=True, text=True)
        said = (done.stderr or done.stdout).replace(str(tmp_path), "@")
        assert "Traceback" not in said
        return said if done.returncode else json.loads(said)

    return survey


@pytest.mark.parametrize(
    ("line", "theirs", "ours"),
    [
        ("Prolog=@/d/*", "50-a", "00-dynapower"),
        ("Prolog=@/d/*", "00-check", "0-dynapower"),
        ("prolog = @/d/pro-*.sh # all", "pro-1.sh", "pro-00-dynapower.sh"),
        ('Epilog="@/d/*.sh"', "nhc.sh", "zz-dynapower.sh"),
        ("Epilog=@/d/*", "zz-last", "zzz-dynapower"),
        ("Epilog=\\\n@/d/[0-9]*", "99-nhc", "999-dynapower"),
    ],
)
def test_a_glob_gets_a_name_that_it_matches_at_the_right_end(survey, line, theirs, ours):
    plan = survey("Include more.conf", {"more.conf": line, f"d/{theirs}": "", "d/.x": MARK})
    assert f"@/d/{ours}" in [each["path"] for each in plan["files"]]
    assert len(plan["lacking"]) == 1


def test_ours_moves_when_a_new_script_of_the_sites_passes_it(survey):
    plan = survey("Epilog=@/d/*", {"d/zz-dynapower": MARK, "d/zz-nhc": ""})
    assert (plan["files"][1]["path"], plan["stale"]) == ("@/d/zzz-dynapower", ["@/d/zz-dynapower"])


@pytest.mark.parametrize("hook", ["@/d/~last", "@/d/*", "@/*/~last"])
def test_what_ours_cannot_join_is_wrapped_only_once_the_site_has_listed_it(survey, hook):
    assert f"add `Epilog: {hook}` to dynapower_site_hooks" in survey(f"Epilog={hook}", ["d/~last"])
    hook = hook.replace("~", "")
    plan = survey(f"Epilog={hook}", ["d/last"], Epilog=hook)
    assert plan["files"][1] == {"path": f"{WRAPPERS}/epilog", "name": "epilog", "site": hook}
    assert f"Epilog={WRAPPERS}/epilog" in plan["lacking"]


def test_other_shapes(survey):
    assert "add `Prolog: @/d/*`" in survey("Prolog=@/d/*\nEpilog=@/d/*", ["d/both"])
    plan = survey(f"Prolog=/a\nProlog={WRAPPERS}/prolog\nEpilog=/a\nEpilog={WRAPPERS}/epilog")
    assert plan["lacking"] == [f"Epilog={WRAPPERS}/epilog  # as the first Epilog line"]
    by_hand = "Prolog=@/opt/share/dynapower/slurm/prolog\nEpilog=@/mine\nPrologSlurmctld=/x"
    plan = survey(by_hand, {"mine": "@/opt/share/dynapower/slurm/epilog\nnhc"})
    assert (plan["lacking"], plan["lacks_plugin"]) == ([], True)
    assert "PrologFlags=Serial,Alloc" in survey("PrologFlags=Serial")["lacking"]
    assert "is not on this node" in survey("", Epilog="@/misspelt")
    for bad in ("nhc", "/a; reboot", f"{WRAPPERS}/epilog"):
        assert "full path of the site's own" in survey("", Epilog=bad)


def test_removal_never_leaves_slurm_short_of_a_file(survey, tmp_path):
    hook = "opt/share/dynapower/slurm/epilog"
    assert f"Slurm runs @/{hook}" in survey(f"Epilog=@/{hook}", [hook], "absent")
    assert "Slurm runs @/mine" in survey("Epilog=@/mine", {"mine": f"@/{hook}"}, "absent")
    (tmp_path / "link").symlink_to(tmp_path / hook)
    assert "Slurm runs @/link" in survey("Epilog=@/li*", (), "absent")

    files = {"p/00-dynapower": MARK, "e/zz-dynapower": f"{MARK}\n@/{hook}", "e/nhc": ""}
    files |= {"spank_dynapower.so": "", "plugstack.conf": "include @/stack.d/*"}
    files |= {"stack.d/ours.conf": "optional @/spank_dynapower.so"}
    plan = survey("Prolog=@/p/*\nEpilog=@/e/*", files, "absent")
    assert "@/e/zz-dynapower" in plan["idle"]
    assert plan["named"] == ["@/p/00-dynapower", "@/spank_dynapower.so"]


@pytest.mark.parametrize(
    ("name", "site", "printed", "status"),
    [
        ("prolog", "", "ours", 0),
        ("prolog", "3-good", "3-good ours", 0),
        ("prolog", "2-bad", "2-bad", 7),
        ("prolog", "?-good", "3-good 1-good ours", 0),
        ("epilog", "", "ours", 0),
        ("epilog", "2-bad", "ours 2-bad", 7),
        ("epilog", "[0-9]*", "ours 3-good 2-bad", 7),
        ("task-prolog", "1-good", "ours 1-good", 0),
    ],
)
def test_a_wrapper_keeps_the_order_and_the_sites_status(tmp_path, name, site, printed, status):
    def script(path, text):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    for each, code in {"1-good": 0, "2-bad": 7, "3-good": 0}.items():
        script(tmp_path / each, f"#!/bin/sh\necho {each}; exit {code}\n")
    script(tmp_path / "slurm" / name, "#!/bin/sh\necho ours; exit 9\n")
    jinja = jinja2.Environment(trim_blocks=True)
    jinja.filters["quote"], jinja.tests["search"] = shlex.quote, lambda s, p: bool(re.search(p, s))
    item = {"name": name, "site": site and f"{tmp_path}/{site}"}
    template = jinja.from_string((ROLE / "templates/hook.j2").read_text())
    script(tmp_path / "hook", template.render(item=item, _dynapower_share=tmp_path))
    for expected in (printed, printed.replace("ours", "")):
        done = subprocess.run(tmp_path / "hook", env={}, capture_output=True, text=True)
        assert (done.stdout.split(), done.returncode, done.stderr) == (expected.split(), status, "")
        (tmp_path / "slurm" / name).unlink(missing_ok=True)


def test_every_variable_is_specified_and_in_the_manual():
    defaults = yaml.safe_load((ROLE / "defaults/main.yml").read_text())
    specified = yaml.safe_load((ROLE / "meta/argument_specs.yml").read_text())
    assert set(defaults) == set(specified["argument_specs"]["main"]["options"])
    first_cells = re.findall(r"(?m)^\|([^|]*)", page("rollout.md").partition("## Variables")[2])
    listed = {f"dynapower_{name}" for name in re.findall(r"`(\w+)`", "".join(first_cells))}
    assert listed == {*defaults, "dynapower_hosts"}
