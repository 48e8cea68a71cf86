"""The commands of docs/operating.md, as written there, on a real Slurm with two nodes."""

import re
import shutil
import subprocess

from dynapower.api import tokens
from tests.support.certificates import Authority
from tests.support.manual import blocks
from tests.support.site import AS_FOUND, SCRIPTS, STEADY
from tests.support.waiting import wait_for

# The manual's cluster is larger.
OURS = {"gpu[001-128]": "n[1-2]", "gpu[001-032]": "n[1-2]", "gpu007": "n2"}
BOTH = "n[1-2]"
# Longer than any column that sinfo cuts.
FEATURES = f"{'x' * 150},h100"


def documented(words):
    examples = blocks("operating.md", "sh")
    (block,) = (block for block in examples if words in block)
    for theirs, ours in OURS.items():
        block = block.replace(theirs, ours)
    return block


def start_with_tls(pair, folder):
    """No name resolves here, so a node is found only at its NodeAddr. Gives a token."""
    authority = Authority(folder / "tls")
    shutil.copy(authority.pem, pair.jobs)
    _, secret = tokens.create(folder / "master.json", "ops", "admin", None)
    for number, node in enumerate(pair.nodes, 1):
        address, (cert, key) = f"127.0.0.{number}", authority.issue(node.name, f"DNS:{node.name}")
        changes = (f"NodeName={node.name}", f"NodeAddr={address}", f"AvailableFeatures={FEATURES}")
        pair.as_root("scontrol", "update", *changes)
        shutil.copy(folder / "master.json", node.site.folder / "tokens.json")
        node.site.configure(
            None, STEADY, listen=f"{address}:9853", tls_cert=str(cert), tls_key=str(key)
        )
    pair.start()
    return secret


def test_the_manuals_commands_work(pair, folder):
    environ = {
        "PATH": f"{SCRIPTS}:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(folder / "home"),
        "SLURM_CONF": str(pair.home / "slurm.conf"),
        "TOKEN": start_with_tls(pair, folder),
        "DYNAPOWER_TIMEOUT": "2min",
    }
    first, second = (node.rig for node in pair.nodes)

    def run(script):
        command = [*pair.enter, "sh", "-ec", script]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    lower, share, status, clear = documented("a chiller").splitlines()
    assert run(lower) == "GPUs 0-3: overridden to 300 W for 2 h.\n"
    assert run(share) == "GPUs 0,2-3: overridden to 560 W for 1 h.\n"
    assert (first.limits_w, second.limits_w) == ([560, 300, 560, 560], AS_FOUND)
    assert re.search(
        r"GPU 1: overridden to 300 W until .*, by root.*: a chiller is down", run(status)
    )
    assert "to 700 W for 1 h, but 600 W holds" in run("dynapower limit 100% --gpu 0")
    assert run(clear) == "GPUs 0-3: no override.\n"
    wait_for(lambda: first.limits_w == AS_FOUND)
    assert run(documented("dynapower pause\n")).endswith("Running, with 4 GPU(s) and 0 job(s).\n")
    assert run(documented("dynapower reload\n")).startswith("Reloaded")

    run(documented("client.yaml"))
    job = pair.submit("#SBATCH --nodes=2 --gres=gpu:1", "srun true")
    pair.output_of(job)
    lines = documented("--feature").replace("4711", job).splitlines()
    lower, status, clear, pause, resume, reload, history, get = lines
    assert run(lower) == f"{BOTH}: GPUs 0-3: overridden to 400 W for 4 h.\n"
    assert first.limits_w == second.limits_w == [400] * 4
    assert "400 W until" in run(status).splitlines()[-1]
    assert run(clear) == f"{BOTH}: GPUs 0-3: no override.\n"
    wait_for(lambda: first.limits_w == second.limits_w == AS_FOUND)
    assert run(pause).startswith("n1: Paused")
    assert [node.site.get("/healthz")["status"] for node in pair.nodes] == ["paused", "ok"]
    assert run(resume).startswith(f"{BOTH}: Running")
    assert run(reload).startswith(f"{BOTH}: Reloaded")
    rows = [row.split() for row in run(history).splitlines()[1:]]
    assert sorted((row[0], row[3]) for row in rows) == [("n1", job), ("n2", job)]
    assert run(get) == f'{BOTH}: "{run("dynapower --version").split()[1]}"\n'
