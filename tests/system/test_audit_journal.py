"""The audit log's heads, in a real systemd-journald that has namespaces of its own."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.audit import reseal
from tests.support.needs import need, need_program, need_root
from tests.support.waiting import wait_for

JOURNALD = Path("/lib/systemd/systemd-journald")

_BOOT = f"""\
set -e
for place in /run /var/log /etc/systemd; do mount -t tmpfs -o mode=755 none $place; done
printf '[Journal]\\nReadKMsg=no\\nAudit=\\nForwardToWall=no\\n' > /etc/systemd/journald.conf
echo 0123456789abcdef0123456789abcdef > /run/machine-id
mount --bind /run/machine-id /etc/machine-id
exec {JOURNALD}
"""
_FLOOD = """
import sys, time
from pathlib import Path
from dynapower.records.audit import Audit
for _ in range(12):
    with Audit(Path(sys.argv[1]), is_witnessed=True) as audit:
        audit.most_bytes = 100_000
        for watts in range(300, 360):
            audit.note("job 7", "power_limit", "GPU-0", 600, watts)
        audit.retry()

# It never stops cleanly, so only the minute's head tells of this entry.
now_s = time.time()
audit = Audit(Path(sys.argv[1]), lambda: now_s, is_witnessed=True)
audit.note("job 8", "power_limit", "GPU-0", 600, 300)
now_s += 61
audit.retry()

with Audit(Path(sys.argv[1], "missing"), is_witnessed=True) as audit:
    audit.note("bo", "reset")
"""


@pytest.fixture
def inside(site, folder):
    """Runs a command beside the journald, as the site's daemon does."""
    need_root()
    need(JOURNALD.exists() and Path("/etc/machine-id").exists(), "systemd")
    for program in ("unshare", "nsenter", "journalctl", "logger", "setpriv"):
        need_program(program)
    spaces = ["--mount", "--net", "--ipc"]
    journald = site.spawn("unshare", *spaces, "sh", "-c", _BOOT)
    own = Path(f"/proc/{journald.pid}")
    wait_for(lambda: "journal" in (own / "comm").read_text() or journald.poll() is not None)
    wait_for((own / "root/run/systemd/journal/socket").exists)
    del site.environment["DYNAPOWER_JOURNALD"]
    site.prefix = ("env", "nsenter", f"--target={journald.pid}", *spaces)
    return lambda *command: site.run(*site.prefix, *command)


def test_the_journal_shows_truncation_deletion_and_rewriting(site, inside, folder):
    audit, kept = folder / "state/audit", folder / "kept"

    def verify(*more):
        done = inside("dynapower", "audit", "verify", "--config", site.config, *more)
        assert "Traceback" not in done.stderr
        assert done.returncode == ("FAULT" in done.stdout), done.stderr
        return done.stdout

    def heard(text):
        def said():
            messages = inside("journalctl", "-t", "dynapower-audit", "-o", "cat").stdout
            return [line for line in messages.splitlines() if text in line]

        return wait_for(said)[-1]

    def undo():
        shutil.rmtree(audit, ignore_errors=True)
        shutil.copytree(kept, audit)

    site.start()
    assert inside(sys.executable, "-c", _FLOOD, folder / "state").returncode == 0
    site.run("dynapower", "pause", SUDO_USER="ada\nDYNAPOWER_LOST=9")
    assert "SUDO_USER ada?DYNAPOWER_LOST=9: pause daemon running -> paused" in heard("pause")
    site.stop(signal.SIGTERM)
    head = heard("stop daemon").split()[1]
    heard("rotated")
    heard("not in the audit log: bo: reset")
    shutil.copytree(audit, kept)
    elsewhere = inside("dynapower", "audit", "verify", "--state-dir", folder / "state/missing")
    assert "1 entries were never written" in elsewhere.stdout + elsewhere.stderr

    # Any user can log a head, and claim to be root.
    log, chain, _, digest = head.split(":")
    fields = {"SYSLOG_IDENTIFIER": "dynapower-audit", "MESSAGE": "from a user", "_UID": 0}
    fields |= {"DYNAPOWER_FOLDER": audit, "DYNAPOWER_HEAD": f"{log}:{chain}:999:{digest}"}
    text = "".join(f"{key}={value}\n" for key, value in fields.items())
    as_user = [*site.prefix, "setpriv", "--reuid=65534", "logger", "--journald"]
    subprocess.run(as_user, input=text, text=True, check=True)
    heard("from a user")
    outcome = json.loads(verify("--json"))
    assert (outcome["is_intact"], outcome["is_witnessed"], outcome["warnings"]) == (True, True, [])
    acts, limits, _ = outcome["logs"]
    assert (acts["head"], acts["vouched_seq"]) == (head, 4)
    assert limits["first_seq"] > 1
    assert limits["head"].split(":")[2] == str(limits["vouched_seq"])

    lines = (audit / "acts.jsonl").read_text().splitlines(keepends=True)
    (audit / "acts.jsonl").write_text("".join(lines[:-1]))
    assert "acts.jsonl:3: the log ends at entry 3" in verify()
    away = ("dynapower", "audit", "verify", "--config", site.config)
    assert site.run(*away, DYNAPOWER_JOURNALD="off").returncode == 0
    assert "truncated" in site.run(*away, "--head", head, DYNAPOWER_JOURNALD="off").stdout

    undo()
    reseal(audit, "acts", lambda entry: entry.get("what") == "pause" and entry.update(who="bo"))
    assert "acts.jsonl:3: entry 3 differs from the journal's head" in verify()

    shutil.rmtree(audit)
    assert verify().count("the log was deleted or replaced") == 2

    (folder / "decoy").mkdir()
    audit.symlink_to(folder / "decoy")
    assert verify().count("the log was deleted or replaced") == 2
    audit.unlink()

    # As on a diskless node, whose log starts afresh.
    afresh = inside("sh", "-c", "sleep 1; date +%FT%T").stdout.strip()
    site.start()
    wait_for(lambda: chain not in heard("start daemon"))
    assert "deleted or replaced" in verify()
    assert "1 head(s) match" in verify("--since", afresh)
