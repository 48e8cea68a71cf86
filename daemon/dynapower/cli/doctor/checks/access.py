"""The tokens and certificates can be used and will last, and TCP exposes no token."""

import ipaddress
import os
import shlex
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from dynapower.api.tls import load_tls
from dynapower.api.tokens import NoTokensFile, read_tokens
from dynapower.cli.doctor.certificates import expiries_s
from dynapower.cli.doctor.finding import Finding, fault, ok, or_else, skipped, warning
from dynapower.cli.doctor.survey import Survey
from dynapower.cli.gpu_words import moment
from dynapower.defaults import CONFIG, TOKENS
from dynapower.errors import DynaPowerError
from dynapower.policy.schema import Daemon

CERTIFICATE_NOTICE_S, TOKEN_NOTICE_S = 30 * 86400, 7 * 86400


def check(survey: Survey) -> Iterator[Finding]:
    if (daemon := survey.daemon) is None:
        yield skipped("The configuration's daemon section cannot be read.")
        return
    yield from _tokens(daemon, (survey.config_file or Path(CONFIG)).with_name(TOKENS))
    if daemon.tls_cert and daemon.tls_key:
        yield from _certificates(daemon, daemon.tls_cert, daemon.tls_key)
    elif daemon.listen and not ipaddress.ip_address(daemon.listen.host).is_loopback:
        yield warning(
            f"daemon.listen is on {daemon.listen.host} with no TLS, so tokens cross the network in "
            "the clear, and writes from other machines are refused.",
            "Set tls_cert and tls_key. For Prometheus alone, use metrics_listen instead.",
        )


def _tokens(daemon: Daemon, usual: Path) -> Iterator[Finding]:
    path = daemon.tokens_file or usual
    try:
        tokens = read_tokens(path)
    except DynaPowerError as error:
        is_expected = daemon.tokens_file or daemon.metrics_need_token
        if isinstance(error, NoTokensFile) and not is_expected:
            yield ok("There are no tokens, so TCP serves at most /healthz and /metrics.")
        else:
            yield _unusable(error, "No token is accepted", path)
        return
    soon_s = time.time() + TOKEN_NOTICE_S
    ending = sorted((t.expires_at_s, t.name) for t in tokens if t.expires_at_s is not None)
    if named := [f"{name} ({moment(at_s)})" for at_s, name in ending if at_s < soon_s]:
        yield warning(
            f"These tokens have expired, or will within a week: {', '.join(named)}.",
            "Revoke each, create it again if it is needed, and copy the file to every node.",
        )
    else:
        yield ok(f"{path} has {len(tokens)} token(s).")


def _certificates(daemon: Daemon, cert: Path, key: Path) -> Iterator[Finding]:
    try:
        load_tls(daemon)
    except DynaPowerError as error:
        yield _unusable(error, "TLS cannot be served", cert)
        return
    if key.stat().st_mode & stat.S_IROTH:
        cure = (
            f"Run `chmod 600 {shlex.quote(str(key))}`, and make a new key if users could reach it."
        )
        yield warning(f"Anyone can read the key {key}.", cure)
    ends_s = {
        path: min(found)
        for path in filter(None, (cert, daemon.tls_client_ca))
        if (found := expiries_s(path))
    }
    now_s, cure = time.time(), "Renew it, and run `dynapower reload`."
    ending = (
        warning(f"A certificate in {path} expires on {moment(end_s)}.", cure)
        if end_s > now_s
        else fault(f"A certificate in {path} expired on {moment(end_s)}.", cure)
        for path, end_s in ends_s.items()
        if end_s < now_s + CERTIFICATE_NOTICE_S
    )
    yield from or_else(ending, ok(f"{cert} fits its key, and has over 30 days left."))


def _unusable(error: DynaPowerError, outcome: str, path: Path) -> Finding:
    if os.geteuid() and isinstance(error.__cause__, PermissionError):
        return skipped(f"Only root can check {path}.")
    return fault(f"{outcome}: {error}.")
