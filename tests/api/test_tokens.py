"""`dynapower token`, and what a running daemon makes of its file."""

import fcntl
import json
import logging
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from dynapower.api import tokens
from dynapower.cli.token import app
from dynapower.errors import DynaPowerError
from tests.api.harness import AFAR, ROOT
from tests.support.needs import need_root


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False).stdout


def status(api, token):
    return api.over_tcp("GET", "/v1/gpus", token).status_code


def test_a_token_works_from_its_making_to_its_revoking_with_no_reload(api, caplog):
    caplog.set_level(logging.DEBUG, "dynapower")
    config = ("--config", api.config)
    assert api.over_tcp("GET", "/healthz").json()["status"] == "ok"
    assert "no token" in run("list", *config)
    secret = run("create", "ops", "--role", "Operator", "--expires", "90d", *config).strip()
    other = json.loads(run("create", "board", "--json", *config))
    assert (other["role"], "expires_at_s" in other) == ("viewer", False)
    assert api.over_tcp("POST", "/v1/resume", secret).status_code == 200
    assert stat.S_IMODE(api.tokens_file.stat().st_mode) == 0o600

    ops, _ = json.loads(run("list", "--json", *config))
    assert ops["expires_at_s"] == pytest.approx(time.time() + 90 * 86400, abs=600)
    kept = api.tokens_file.read_text() + run("list", *config)
    run("revoke", "ops", *config)
    assert (status(api, secret), status(api, other["token"])) == (401, 200)

    assert "token ops from 127.0.0.1 asks to resume" in caplog.text
    assert "refused a token from 127.0.0.1" in caplog.text
    for header in (f"Basic {secret}", f"Bearer {secret} x", secret, f"Bearer {secret}"):
        answer = api.over_tcp("GET", "/v1/gpus", source=AFAR, headers={"Authorization": header})
        assert answer.status_code == 401
        kept += answer.text
    assert secret[3:] not in kept + caplog.text


def test_a_token_expires_while_its_file_stays_the_same(api, monkeypatch):
    secret = tokens.create(api.tokens_file, "brief", "viewer", time.time() + 3600)[1]
    assert status(api, secret) == 200
    monkeypatch.setattr(tokens, "time", type("Later", (), {"time": lambda: time.time() + 3601}))
    assert "brief has expired" in api.over_tcp("GET", "/v1/gpus", secret).text
    assert run("list", "--file", api.tokens_file).split()[-1] == "expired"


def edited(change):
    def damage(path):
        content = json.loads(path.read_text())
        change(content)
        path.write_text(json.dumps(content))

    return damage


def given_away(path):
    need_root()
    os.chown(path, 51000, -1)


DAMAGE = {
    "is not JSON": lambda path: path.write_text(path.read_text()[:-9]),
    "is damaged": lambda path: path.write_text("[" * 100_000),
    "has no version": lambda path: path.write_text("[]"),
    "Install a newer": edited(lambda content: content.update(version=2)),
    "at its token 1": edited(lambda content: content["tokens"][0].update(expires_at_s="never")),
    "a token twice": edited(lambda content: content["tokens"].extend(content["tokens"])),
    "larger than": lambda path: path.write_text(path.read_text() + " " * tokens.MOST_BYTES),
    "others can write": lambda path: path.chmod(0o620),
    "chmod 600": lambda path: path.chmod(0o602),
    "belongs to uid 51000": given_away,
    "is missing": lambda path: path.unlink(),
    "not a plain file": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("why", DAMAGE)
def test_a_bad_file_fails_closed_and_shows_until_a_good_one_comes(api, why):
    secret, path = api.token("admin"), api.tokens_file
    good = path.with_name("good")
    good.write_bytes(path.read_bytes())
    good.chmod(0o644)
    assert status(api, secret) == 200
    DAMAGE[why](path)
    assert status(api, secret) == 401
    (problem,) = api.call(ROOT, "GET", "/healthz").json()["problems"]
    assert why in problem
    health = api.over_tcp("GET", "/healthz").json()
    assert (health["status"], health["problems"]) == (
        "degraded",
        ["the tokens file cannot be used"],
    )
    if why != "is missing":
        with pytest.raises(DynaPowerError, match=why):
            run("create", "more", "--file", path)
    good.replace(path)
    assert status(api, secret) == 200
    assert api.over_tcp("GET", "/healthz").json()["status"] == "ok"


def test_the_configured_file_is_the_only_one_and_must_be_there(api):
    beside = api.token("viewer")
    warnings = api.reconfigure(tokens_file=api.folder / "other.json").json()["warnings"]
    assert "other.json is missing" in warnings[-1]
    secret = run("create", "ops", "--config", api.config).strip()
    assert (status(api, beside), status(api, secret)) == (401, 200)


def test_a_stranger_is_told_only_how_many_problems_there_are(api, monkeypatch):
    monkeypatch.setattr(api.node.placements()[0], "doubt", "/secret/squeue failed")
    assert "/secret" in api.over_tcp("GET", "/healthz", api.token("viewer")).text
    (problem,) = api.over_tcp("GET", "/healthz").json()["problems"]
    assert (problem[:9], "secret" in problem) == ("1 problem", False)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (("create", "ops"), "there is a token named ops"),
        (("create", "two\nlines"), "up to 40 letters"),
        (("create", "new", "--role", "root"), "viewer, operator or admin"),
        (("create", "new", "--expires", "90"), "--expires: .*unit"),
        (("create", "new", "--expires", "2001-01-01T00:00"), "has passed"),
        (("revoke", "nobody"), "no token named nobody"),
        (("revoke", "SECRET"), "up to 40 letters"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(folder, words, why):
    path = folder / "tokens.json"
    secret, before = tokens.create(path, "ops", "viewer", None)[1], path.read_bytes()
    with pytest.raises(DynaPowerError, match=why) as caught:
        run(*(word.replace("SECRET", secret) for word in words), "--file", path)
    assert secret[:20] not in str(caught.value)
    assert path.read_bytes() == before


def test_writers_lose_nothing_and_a_reader_never_sees_half_a_file(folder, monkeypatch):
    monkeypatch.setattr(tokens, "LOCK_WITHIN_S", 120)
    path, link = folder / "tokens.json", folder / "link.json"
    link.symlink_to(path)
    tokens.create(link, "first", "viewer", None)
    with ThreadPoolExecutor(8) as pool:
        made = [
            pool.submit(tokens.create, p, f"{p.stem}{n}", "viewer", None)
            for n in range(12)
            for p in (path, link)
        ]
        while not all(each.done() for each in made):
            assert tokens.read_tokens(path)[0].name == "first"
    assert {each.result()[0] for each in made} == set(tokens.read_tokens(path)[1:])
    assert sorted(each.name for each in folder.iterdir()) == [
        link.name,
        path.name,
        f"{path.name}.lock",
    ]
    assert link.is_symlink()


def test_a_writer_gives_up_on_a_held_lock_and_on_a_full_file(folder, monkeypatch):
    path = folder / "tokens.json"
    monkeypatch.setattr(tokens, "MOST_TOKENS", 1)
    tokens.create(path, "a", "viewer", None)
    with pytest.raises(DynaPowerError, match="limit of 1 tokens"):
        tokens.create(path, "b", "viewer", None)
    monkeypatch.setattr(tokens, "LOCK_WITHIN_S", 0.05)
    with (folder / "tokens.json.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(DynaPowerError, match="still changing"):
            tokens.revoke(path, "a")


def test_a_file_of_version_1_is_read(folder):
    path, digest = (
        folder / "tokens.json",
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    )
    entry = {"name": "ops", "role": "admin", "sha256": digest, "created_at_s": 5}
    path.write_text(json.dumps({"version": 1, "tokens": [entry]}))
    path.chmod(0o644)
    assert tokens.find(tokens.read_tokens(path), b"abc").name == "ops"
    assert tokens.find(tokens.read_tokens(path), digest.encode()) is None
