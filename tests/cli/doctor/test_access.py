"""Tokens, certificates, and what the running daemon has in force."""

import os
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dynapower import __version__
from dynapower.api import tokens
from dynapower.cli.doctor.certificates import expiries_s
from dynapower.cli.doctor.checks import access, version
from tests.support.certificates import Authority
from tests.support.needs import need_program

DAY_S = 86400


def levels(report):
    return [each["level"] for each in report.findings]


@pytest.fixture
def tls(site, patient):
    """Its certificates last two days."""
    authority = Authority(site.folder / "tls")
    cert, key = authority.issue("node", "IP:127.0.0.1")
    files = {"tls_cert": cert, "tls_key": key, "tls_client_ca": authority.pem}
    site.configure(listen="0.0.0.0:9853", **{name: str(path) for name, path in files.items()})
    return files


def test_a_tokens_file_that_is_missing_ending_open_or_damaged(site, at_home):
    path = site.folder / "tokens.json"
    assert "no tokens" in at_home("access").of("access", "ok")
    site.configure(metrics_need_token=True)
    assert f"{path} is missing" in at_home("access").of("access", "fault")
    tokens.create(path, "lasting", "viewer", None)
    tokens.create(path, "later", "viewer", time.time() + 8 * DAY_S)
    assert "2 token(s)" in at_home("access").of("access", "ok")
    tokens.create(path, "sooner", "admin", time.time() + 6 * DAY_S)
    said = at_home("access").of("access", "warning")
    assert "sooner" in said and "later" not in said
    path.chmod(0o620)
    assert "chmod 600" in at_home("access").of("access", "fault")
    path.chmod(0o600)
    path.write_text("{")
    assert "is damaged" in at_home("access").of("access", "fault")


def test_an_ordinary_user_is_not_told_that_roots_files_are_faulty(site, tls, at_home):
    tokens.create(site.folder / "tokens.json", "ops", "admin", None)
    for path in (site.folder / "tokens.json", tls["tls_key"]):
        path.chmod(0)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        assert levels(at_home("access")) == ["skipped"] * 2
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(
    ("listen", "is_exposed"),
    [("0.0.0.0:9853", True), ("[::]:1", True), ("[::1]:1", False), ("localhost:1", False)],
)
def test_an_address_off_the_node_needs_tls(site, at_home, listen, is_exposed):
    site.configure(listen=listen, metrics_listen="0.0.0.0:9854")
    assert ("with no TLS" in at_home("access").of("access", "warning")) == is_exposed


def test_certificates_that_are_ending_ended_or_mismatched(tls, at_home, monkeypatch):
    said = at_home("access").of("access", "warning")
    assert all(f"{tls[name]} expires on" in said for name in ("tls_cert", "tls_client_ca"))
    later_s = time.time() + 3 * DAY_S
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later_s)
        assert f"{tls['tls_client_ca']} expired on" in at_home("access").of("access", "fault")
    monkeypatch.setattr(access, "CERTIFICATE_NOTICE_S", DAY_S)
    assert levels(at_home("access")) == ["ok"] * 2
    tls["tls_key"].chmod(0o644)
    assert "Anyone can read the key" in at_home("access").of("access", "warning")
    tls["tls_key"].write_bytes(tls["tls_client_ca"].with_suffix(".key").read_bytes())
    assert "is not the PEM key" in at_home("access").of("access", "fault")


def test_expiries_are_read_as_openssl_reads_them(folder):
    openssl, pems, expected_s = need_program("openssl"), [], []
    for days in ("1", "40000"):  # from 2050, dates have another form
        make = [openssl, "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=test"]
        pems.append(subprocess.check_output([*make, "-days", days, "-keyout", folder / "key"]))
        said = subprocess.check_output([openssl, "x509", "-noout", "-enddate"], input=pems[-1])
        expected_s.append(ssl.cert_time_to_seconds(said.decode().strip().partition("=")[2]))
    (folder / "chain.pem").write_bytes(b"Some text\r\n".join(pems))
    assert expiries_s(folder / "chain.pem") == expected_s


def test_a_dry_run_and_an_override_are_not_forgotten(at_home, mock_daemon):
    assert levels(at_home("daemon")) == ["ok"]
    override = {"power_limit_w": 300, "expires_at_s": time.time() + 60}
    mock_daemon.answers["/healthz"]["is_dry_run"] = True
    mock_daemon.answers["/v1/gpus"] = [{"index": 0}, {"index": 1, "override": override}]
    said = at_home("daemon").of("daemon", "warning")
    assert "dry run" in said and "on GPU 1: 300 W until" in said


def test_a_daemon_of_another_version_or_build_is_told(at_home, mock_daemon, monkeypatch):
    mock_daemon.answers["/v1/capabilities"]["version"] = "0.0.9"
    assert f"runs 0.0.9, but {__version__}" in at_home("version").of("version", "warning")
    mock_daemon.answers["/v1/capabilities"]["version"] = __version__
    assert levels(at_home("version")) == ["ok"]
    monkeypatch.setattr(sys, "prefix", "/site/versions/1.0-new")
    monkeypatch.setattr(version, "_prefix_of", lambda _: Path("/site/versions/1.0-old"))
    assert "runs 1.0-old, but 1.0-new" in at_home("version").of("version", "warning")
