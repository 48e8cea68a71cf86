"""TLS on `listen`, with the certificates that the docs make."""

import re
import shutil
import subprocess

import httpx
import pytest

from tests.api.harness import AFAR, ROOT
from tests.support import needs

OLD_CA = """\
[ca]
default_ca = old
[old]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = any
[any]
commonName = supplied
"""


def is_served(api, tls):
    api.tls = tls
    try:
        return api.over_tcp("GET", "/healthz").is_success
    except httpx.TransportError:
        return False


def test_listen_speaks_only_tls_1_2_or_later(api, authority):
    api.reconfigure(**authority.keys).raise_for_status()
    assert not is_served(api, None)
    for version, is_taken in (("-tls1_1", False), ("-tls1_2", True), ("-tls1_3", True)):
        command = ["openssl", "s_client", "-connect", f"127.0.0.1:{api.address[1]}", version]
        command += ["-cipher", "DEFAULT@SECLEVEL=0"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        assert (done.returncode == 0) is is_taken, done.stderr


def test_mutual_tls_takes_the_sites_clients_and_gives_them_no_role(api, authority, other_authority):
    api.reconfigure(**authority.mutual_keys).raise_for_status()
    for showing in (None, other_authority.folder / "client", authority.folder / "node"):
        assert not is_served(api, authority.client(showing))
    assert is_served(api, authority.client(authority.folder / "client"))
    assert api.over_tcp("POST", "/v1/pause", source=AFAR).status_code == 401
    assert api.over_tcp("POST", "/v1/pause", api.token("operator"), AFAR).status_code == 200
    assert api.over_tcp("GET", "/metrics", to=api.metrics_address).status_code == 200


def test_a_bad_certificate_at_the_start_closes_listen_alone_until_a_reload(
    unstarted, authority, other_authority
):
    folder = unstarted.folder
    unstarted.configure(
        {"max_power_limit": "400W"}, tls_cert=folder / "node.pem", tls_key=folder / "node.key"
    )
    api = unstarted.start()
    assert not is_served(api, None)
    assert api.over_tcp("GET", "/metrics", to=api.metrics_address).status_code == 200
    (problem,) = api.call(ROOT, "GET", "/healthz").json()["problems"]
    assert re.search("listen is closed.*cannot read .*node.pem", problem)
    assert api.gpus[0].limit_w <= 400

    for new, old in ((authority, other_authority), (other_authority, authority)):
        for path in new.keys.values():
            shutil.copy(path, folder)
        assert not is_served(api, new.client())
        api.service.reload()
        assert (is_served(api, old.client()), is_served(api, new.client())) == (False, True)
    assert api.over_tcp("GET", "/healthz").json()["status"] == "ok"


def test_a_reload_names_what_is_wrong_and_keeps_the_last_good_certificate(api, authority, tmp_path):
    api.reconfigure(**authority.keys).raise_for_status()
    key, cert = authority.keys["tls_key"], authority.keys["tls_cert"]
    ca = authority.folder / "ca"
    (tmp_path / "old.cnf").write_text(OLD_CA)
    (tmp_path / "index").touch()
    for command in (
        f"pkey -in {key} -aes128 -passout pass:word -out locked.key",
        f"req -new -key {key} -subj /CN=old -out old.csr",
        f"ca -batch -config old.cnf -cert {ca}.pem -keyfile {ca}.key"
        " -in old.csr -startdate 200101000000Z -enddate 200102000000Z -out old.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    for keys, why in (
        ({"tls_key": authority.folder / "client.key"}, "tls_key: .* is not the PEM key of"),
        ({"tls_key": tmp_path / "locked.key"}, "tls_key: .* has a passphrase"),
        ({"tls_key": tmp_path}, "tls_key: .* is not a plain file"),
        ({"tls_cert": key}, "tls_cert: .* is not a certificate"),
        ({"tls_cert": tmp_path / "old.pem"}, "tls_cert: .* has expired"),
        ({"tls_client_ca": tmp_path / "index"}, "tls_client_ca: .* is not a certificate"),
        ({"tls_client_ca": tmp_path / "none"}, "tls_client_ca: cannot read"),
    ):
        refused = api.reconfigure(**authority.keys | keys)
        assert (refused.status_code, bool(re.search(why, refused.text))) == (422, True), (
            refused.text
        )
    assert "both tls_cert and tls_key" in api.reconfigure(tls_cert=cert).text
    assert is_served(api, authority.client())


@pytest.mark.parametrize("has_tls", [False, True])
def test_promtool_accepts_the_scrape_config(authority, tmp_path, has_tls):
    text = (needs.ROOT / "deploy/prometheus.yml").read_text()
    if has_tls:
        text, count = re.subn(r"(?m)^    # (?= *\w+:)", "    ", text)
        assert count
        shutil.copytree(authority.folder, tmp_path / "dynapower")
        (tmp_path / "dynapower/token").write_text("dp_token")
    (tmp_path / "prometheus.yml").write_text(text)
    command = [needs.need_program("promtool"), "check", "config", tmp_path / "prometheus.yml"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
