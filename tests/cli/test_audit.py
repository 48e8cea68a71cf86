"""What the daemon and the commands record, and how it is read."""

import json
import re
import signal
import subprocess
import time

import httpx
import pytest

from dynapower.records.audit import Audit
from tests.cli.test_faults import fill, small_disk  # noqa: F401
from tests.support.audit import entries, faults
from tests.support.curves import SHAPES, as_csv
from tests.support.manual import blocks
from tests.support.site import AS_FOUND, STEADY
from tests.support.waiting import wait_for

UUIDS = [f"GPU-{n}{n}abcdef-0000-0000-0000-000000000000" for n in range(2)]


def test_every_act_is_recorded_in_one_chain(capped, rig, folder):
    state, config = folder / "state", ("--config", capped.config)

    def run(*command):
        done = capped.run(*command, SUDO_USER="ada\x1b[2J")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def then(what, count):
        wait_for(lambda: len(entries(state, what)) == count)

    capped.stop(signal.SIGKILL)
    run("dynapower-reset", *config)
    run("env", "SERVICE_RESULT=signal", "EXIT_STATUS=KILL", "dynapower-reset", *config)
    put_back = entries(state, "limits")[-1]
    assert (put_back["before"], put_back["after"]) == (300, 600)
    assert put_back["target"] == rig.gpus[1].uuid
    capped.start()
    run("dynapower", "pause")
    run("dynapower", "resume")
    run("dynapower-reset", *config)
    capped.configure({"max_power_limit": "500W"}, STEADY)
    capped.api.post("/v1/reload").raise_for_status()
    good = capped.config.read_text()
    capped.config.write_text("global: {nonsense: 1}")
    capped.daemon.send_signal(signal.SIGHUP)
    then("reload", 2)
    capped.config.write_text(good)
    (folder / "disabled").touch()
    then("disabled", 1)
    (folder / "disabled").unlink()
    then("disabled", 2)
    (folder / "curves.csv").write_text(as_csv([next(iter(SHAPES.values()))]))
    run("dynapower", "models", "import", folder / "curves.csv", *config)
    secret = run("dynapower", "token", "create", "ops", "--role", "admin", *config).strip()
    run("dynapower", "token", "revoke", "ops", *config)
    capped.stop()

    acts = json.loads(run("dynapower", "audit", "show", "--kind", "acts", "--json", *config))
    by_systemd = acts.pop(2)
    assert (by_systemd["who"], "signal, KILL" in by_systemd["why"]) == ("systemd", True)
    assert " ".join(act["what"] for act in acts) == (
        "start reset start pause resume reset reload reload disabled disabled "
        "models_import token_create token_revoke stop"
    )
    for act in (put_back, acts[1], *acts[3:6], *acts[10:13]):
        assert act["who"].endswith(", SUDO_USER ada?[2J")
    started, paused, _, _, reloaded, refused = acts[2:8]
    assert (paused["before"], paused["after"]) == ("running", "paused")
    assert acts[0]["after"] == started["after"] == reloaded["before"] != reloaded["after"]
    assert reloaded["why"] == "Changed: global.max_power_limit."
    assert (refused["who"], refused["after"]) == ("SIGHUP", reloaded["after"])
    assert re.match("Refused: .*nonsense", refused["why"])
    assert secret not in (state / "audit/acts.jsonl").read_text()

    said = run("dynapower", "audit", "verify", *config)
    assert "There is no journal to compare with" in said
    assert said.endswith("No fault.\n")


def test_a_token_needs_no_state_folder(dynapower, tmp_path):
    assert dynapower("token create ops --config config.yaml").strip()
    assert not (tmp_path / "state").exists()
    for command in ("show", "verify"):
        assert "no audit log" in dynapower(f"audit {command} --config config.yaml", fails=True)


def test_refused_writes_are_recorded_at_a_bounded_rate(site, folder):
    site.configure(listen="127.0.0.1:0")
    site.start()
    url = "http://" + re.search(r"127\.0\.0\.1:\d+", site.log.read_text())[0]
    token = site.run("dynapower", "token", "create", "eyes", "--config", site.config).stdout.strip()
    viewer = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=url, trust_env=False) as client:
        wait_for(lambda: client.get("/v1/audit", headers=viewer).status_code == 403)
        assert client.post("/v1/pause", headers=viewer).status_code == 403
        assert {client.post("/v1/%1b[2J").status_code for _ in range(40)} == {401}
    site.stop()
    first, *rest = entries(folder / "state", "refused")
    assert (first["who"], first["target"]) == ("token eyes from 127.0.0.1", "POST /v1/pause")
    assert 9 <= len(rest) < 20
    assert {entry["target"] for entry in rest} == {"POST /v1/?[2J"}


@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_a_bad_disk_keeps_no_gpu_from_being_put_back(site, rig, small_disk, trouble):  # noqa: F811
    prefix, disk = ("env", *small_disk[0]), small_disk[1]  # so that `site` signals it directly
    site.start(prefix).hook("prolog", policy="steady", gpus="1")
    wait_for(lambda: rig.gpus[1].limit_w == 300)
    site.stop(signal.SIGKILL)
    remount = [*prefix, "mount", "-o", "remount,bind,ro", site.folder / "state"]
    if trouble == "full":
        with Audit(disk) as audit:  # to the end of its last page
            fill(disk)
            while not audit.problem:
                audit.note("a", "b")
    else:
        subprocess.run(remount, check=True)
    done = site.run(*prefix, "dynapower-reset", "--config", site.config)
    assert (done.returncode, rig.limits_w) == (0, AS_FOUND)
    assert "cannot write the audit log" in done.stderr

    site.start(prefix)
    assert any("audit log" in problem for problem in site.get("/healthz")["problems"])
    if trouble == "full":
        (disk / "ballast").unlink()
    else:
        subprocess.run([*remount[:-2], "remount,bind,rw", remount[-1]], check=True)
    wait_for(lambda: not any("audit log" in each for each in site.get("/healthz")["problems"]))
    assert len(entries(disk, "start")) == 2
    assert bool(entries(disk, "gap")) == (trouble == "full")
    assert faults(disk) == []


@pytest.fixture
def week(folder):
    """A dry run's entry on each of two GPUs every hour, and a pause three days ago."""
    (folder / "state").mkdir()
    start_s = now_s = time.time() - 167.5 * 3600
    with Audit(folder / "state", lambda: now_s) as audit:
        audit.most_bytes = 5e5
        for hour in range(168):
            now_s = start_s + hour * 3600
            for uuid in UUIDS:
                why = f"Policy steady\x1b[2J holds {300 + hour} W."
                audit.note(
                    f"job {hour} (uid 5)",
                    "power_limit",
                    uuid,
                    600,
                    300 + hour,
                    why,
                    is_dry_run=True,
                )
            if hour == 96:
                audit.note("ada", "pause", "daemon", "running", "paused")
            audit.retry()
    assert list(audit.folder.glob("limits-*"))


def test_a_week_is_filtered_and_summed_up(site, week):
    def show(line, status=0):
        done = site.run("dynapower", "audit", "show", "--config", site.config, *line.split())
        assert done.returncode == status, done.stderr
        assert "\x1b" not in done.stdout + done.stderr
        return done.stderr if status else done.stdout

    found = json.loads(show("--since 3d --until 1d --gpu 11ABC --json"))
    assert [entry["after"] for entry in found] == list(range(396, 444))
    (row,) = show("--done").splitlines()[1:]
    assert row.split()[1:] == ["pause", "daemon", "running", "->", "paused", "ada"]
    last = show("--kind power_limit,reload --limit 1").splitlines()[1:]
    assert re.search(r"power_limit \(dry run\) +GPU-11abcdef +600 W -> 467 W +job 167 ", last[0])
    summary = show("--dry-run --summary")
    assert re.search(r"GPU-00abcdef +168 .* 300 W +467 W", summary)
    assert re.search(r"336 +power_limit \(dry run\) +Policy steady\?\[2J holds 467 W", summary)
    assert "is not a time" in show("--since yesterday", 1)
    assert "earlier" in show("--since 1d --until 2d", 1)
    assert "by UUID" in show("--gpu 0", 1)


def test_the_api_gives_it_in_pages(site, week):
    site.start()
    found, until = [], ""
    for _ in range(20):
        page = site.get(f"/v1/audit?kind=power_limit&kind=pause&limit=51{until}")
        assert len(page["entries"]) <= 53
        found += page["entries"]
        if page["next_until_s"] is None:
            break
        until = f"&until_s={page['next_until_s']}"
    assert len(found) == len({entry["hash"] for entry in found}) == 337
    assert len(site.get("/v1/audit?text=JOB%20167&is_dry_run=true")["entries"]) == 2
    assert site.api.get("/v1/audit?limit=1001").status_code == 422


def test_the_manuals_commands_work(site, week, folder):
    site.start()
    (head,) = entries(folder / "state", "start")
    chain = json.loads((folder / "state/audit/acts.jsonl").read_text().splitlines()[0])["chain"]
    examples = blocks("audit.md", "sh")
    lines = [line for block in examples for line in block.splitlines() if "journalctl" not in line]
    assert len(lines) >= 7
    for line in lines:
        line = re.sub(r"^(dynapower audit \w+)", rf"\1 --config {site.config}", line)
        line = line.replace("/run/dynapower", str(folder))
        done = site.run("sh", "-ec", line, HEAD=f"acts:{chain}:{head['seq']}:{head['hash']}")
        assert (done.returncode, bool(done.stdout)) == (0, True), (line, done.stderr)
        assert "No entry" not in done.stdout
        assert done.stdout.strip() != "[]"
        assert "detail" not in done.stdout
