"""The tokens and certificates in force. A fault in them closes TCP, and never stops the daemon."""

import logging
import ssl
import time
from pathlib import Path
from typing import NamedTuple

from dynapower.api.tls import load_tls
from dynapower.api.tokens import NoTokensFile, Token, read_tokens
from dynapower.defaults import TOKENS
from dynapower.errors import DynaPowerError
from dynapower.policy.schema import Daemon

log = logging.getLogger(__name__)

# The file is read again this often even if it looks the same, since its times are coarse.
REREAD_AFTER_S = 2.0


class Tokens(NamedTuple):
    valid: tuple[Token, ...] = ()
    problem: str | None = None


class _TokensFile:
    """Any thread may ask. Two that read it at once do no harm."""

    def __init__(self, path: Path, is_expected: bool) -> None:
        # A site that has never made a token has no file, and no problem.
        self._path, self._is_expected = path, is_expected
        self._last: tuple[object, float, Tokens] = (None, -REREAD_AFTER_S, Tokens())

    def current(self) -> Tokens:
        (looked, read_at_s, tokens), looks, now_s = self._last, self._looks(), time.monotonic()
        if looks == looked and now_s < read_at_s + REREAD_AFTER_S:
            return tokens
        fresh = self._read()
        self._last = looks, now_s, fresh
        if fresh.problem and fresh.problem != tokens.problem:
            log.error("%s", fresh.problem)
        elif fresh != tokens:
            log.info("%s has %d token(s)", self._path, len(fresh.valid))
        return fresh

    def _looks(self) -> object:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mode

    def _read(self) -> Tokens:
        try:
            tokens = Tokens(tuple(read_tokens(self._path)))
        except DynaPowerError as error:
            if isinstance(error, NoTokensFile) and not self._is_expected:
                return Tokens()
            return Tokens(problem=f"no token is accepted: {error}")
        self._is_expected = True
        return tokens


class Credentials:
    def __init__(self, daemon: Daemon, config_folder: Path | None) -> None:
        self._folder = config_folder
        # One value, so that no thread sees half of a change. An error's text closes `listen`.
        self.tls: ssl.SSLContext | str | None
        try:
            self.tls = load_tls(daemon)
        except DynaPowerError as error:
            self.tls = f"daemon.listen is closed until a reload: {error}"
            log.error("%s", self.tls)
        self._find_tokens(daemon)

    def renew(self, daemon: Daemon) -> None:
        """If it raises, nothing has changed."""
        self.tls = load_tls(daemon)
        self._find_tokens(daemon)

    def tokens(self) -> Tokens:
        return self._file.current() if self._file else Tokens()

    def problems(self) -> dict[str, str]:
        """By the words in which anyone may be told of each."""
        problems = {
            "the tokens file cannot be used": self.tokens().problem,
            "the certificate cannot be used": self.tls if isinstance(self.tls, str) else None,
        }
        return {brief: full for brief, full in problems.items() if full}

    def _find_tokens(self, daemon: Daemon) -> None:
        path = daemon.tokens_file or (self._folder / TOKENS if self._folder else None)
        is_expected = bool(daemon.tokens_file or daemon.metrics_need_token)
        self._file = _TokensFile(path, is_expected) if path else None
        self.tokens()
