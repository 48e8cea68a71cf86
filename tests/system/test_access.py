"""Real users, groups, TLS and curl, on a daemon with a network and an /etc of its own."""

import json
import subprocess

import pytest
import yaml

from tests.support.manual import blocks
from tests.support.needs import need_program, need_root
from tests.support.waiting import wait_for

ADA, SAM, EVE, NEW = range(51001, 51005)
_BOOT = f"""\
set -e
mount -t tmpfs -o mode=755 none /run
mkdir /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work none /etc
mkdir -p /etc/dynapower
mount --bind "$PWD" /etc/dynapower
ln -s "$PWD" /run/dynapower
printf '%s:x:%s:51000::/:/bin/sh\\n' ada {ADA} sam {SAM} eve {EVE} new {NEW} >> /etc/passwd
printf '%s\\n' hpc-ops:x:51010:ada hpc-support:x:51011:ada,sam >> /etc/group
echo '10.0.0.5 gpu01' > /etc/hosts
ip link set lo up
ip address add 10.0.0.5/32 dev lo
touch booted
exec sleep infinity
"""


@pytest.fixture
def node(site):
    need_root()
    for program in ("curl", "ip", "openssl", "setpriv"):
        need_program(program)
    boot = ["unshare", "--mount", "--net", "sh", "-c", _BOOT]
    keeper = subprocess.Popen(boot, cwd=site.folder, env={"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"})
    try:
        wait_for(lambda: (site.folder / "booted").exists() or keeper.poll() is not None, 60)
        assert keeper.poll() is None
        (site.folder / "desk").mkdir()
        enter = ("nsenter", f"--target={keeper.pid}", "--mount", "--net")
        # With no process namespace, nsenter becomes the program, and so takes its signals.
        site.prefix = ("env", *enter, "env", f"--chdir={site.folder}/desk", "no_proxy=*")
        yield site
    finally:
        keeper.kill()
        keeper.wait()


def shell(node, script, **variables):
    done = node.run(*node.prefix, "sh", "-ec", script, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def curl(node, *words, prefix=None):
    """The status, which is 0 for no answer, and the answer."""
    done = node.run(
        *(prefix or node.prefix), "curl", "-s", "-m", "60", "-w", "%{http_code}", *words
    )
    return int(done.stdout[-3:]), json.loads(done.stdout[:-3] or "null")


def as_user(node, uid, method, route):
    become = ("setpriv", f"--reuid={uid}", "--regid=51000", "--clear-groups")
    request = ("--unix-socket", node.socket, "-X", method, f"http://node{route}")
    return curl(node, *request, prefix=become)


def test_the_docs_commands_and_who_may_do_what(node, rig):
    (keys,) = (yaml.safe_load(block)["daemon"] for block in blocks("security.md", "yaml"))
    plain = {key: value for key, value in keys.items() if not key.startswith("tls")}
    node.configure(**plain)
    node.start()
    node.hook("prolog", 7, "balanced", SLURM_JOB_UID=str(EVE))
    token = shell(node, "dynapower token create early --role operator").strip()
    write = ("-H", f"Authorization: Bearer {token}", "-X", "POST")
    assert curl(node, *write, "http://127.0.0.1:9853/v1/resume")[0] == 200
    assert "needs TLS" in curl(node, *write, "http://gpu01:9853/v1/pause")[1]["detail"]

    node.configure(**keys)
    examples = [*blocks("security.md", "sh"), *blocks("api.md", "sh")]
    printed = shell(node, "\n".join(examples), SLURM_JOB_ID="7")
    for text in ('"who":"token ops from 10.0.0.5"', "dynapower_gpu_up", '"max_slowdown":0.03'):
        assert text in printed
    assert "token ops from 10.0.0.5 asks for a pause" in node.log.read_text()
    assert "dp_" not in node.log.read_text()
    assert curl(node, *write, "--cacert", "ca.pem", "https://gpu01:9853/v1/pause")[0] == 0
    assert curl(node, *write, "http://gpu01:9854/v1/pause")[0] == 404

    def role_of(uid):
        return as_user(node, uid, "GET", "/v1/capabilities")[1]

    users = (EVE, SAM, ADA, 0)
    assert [as_user(node, uid, "POST", "/v1/resume")[0] for uid in users] == [403, 403, 200, 200]
    assert [as_user(node, uid, "POST", "/v1/reload")[0] for uid in users] == [403, 403, 403, 200]
    assert wait_for(lambda: role_of(ADA)["who"] == f"ada (uid {ADA})")
    assert wait_for(lambda: as_user(node, SAM, "GET", "/v1/jobs/7")[0] == 200)
    assert as_user(node, ADA, "DELETE", "/v1/jobs/7/asks")[0] == 403
    assert as_user(node, 51099, "GET", "/v1/jobs/7")[0] == 404

    # A directory service that never answers: whoever reads this waits for good.
    shell(node, "rm /etc/group; mkfifo /etc/group")
    status, answer = as_user(node, NEW, "POST", "/v1/pause")
    assert (status, "directory service" in answer["detail"]) == (503, True)
    assert as_user(node, EVE, "GET", "/v1/jobs/7")[0] == 200
    node.hook("epilog", 7)
    wait_for(lambda: node.get("/v1/jobs") == [])
    assert node.stop() == 0
    assert rig.limits_w == [600] * 4
