"""The running daemon: records, node, probe socket and API, started and stopped in order."""

import logging
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from dynapower.api.app import build_app
from dynapower.api.metrics import Health
from dynapower.api.server import listen_tcp, serving
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import Gpu
from dynapower.kernels.listener import Listener
from dynapower.node.clock import Clock
from dynapower.node.node import Node
from dynapower.policy.config import Config, load_config
from dynapower.records.journal import JOURNAL_FILE, Journal
from dynapower.records.store import STORE_FILE, ModelStore
from dynapower.sockets import listen_unix

log = logging.getLogger(__name__)

SWEEP_EVERY_S = 1.0


class Service:
    """The caller holds the state folder, and calls `poll` until it is time to stop."""

    def __init__(self, config: Config, gpus: Sequence[Gpu], clock: Clock) -> None:
        daemon = config.daemon
        self._health, self._sweep_at_s = Health(), 0.0
        _log_doubts(config)
        with ExitStack() as stack:
            journal = stack.enter_context(Journal(daemon.state_dir / JOURNAL_FILE))
            store = stack.enter_context(ModelStore(daemon.state_dir / STORE_FILE))
            self.node = node = Node(config, gpus, journal, store, clock)
            stack.callback(node.close)
            sockets = [stack.enter_context(listen_unix(daemon.socket, socket.SOCK_STREAM))]
            stack.callback(daemon.socket.unlink, missing_ok=True)
            if daemon.listen:
                sockets.append(stack.enter_context(listen_tcp(daemon.listen)))
            self.addresses = [each.getsockname() for each in sockets]
            self._listener = Listener(daemon.probe_socket, node.has_job_of, node.receive)
            stack.callback(daemon.probe_socket.unlink, missing_ok=True)
            stack.callback(self._listener.close)
            self._api = stack.enter_context(serving(build_app(node, self._health), sockets))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def poll(self, timeout_s: float) -> None:
        self._listener.poll(timeout_s)
        if (now_s := time.monotonic()) >= self._sweep_at_s:
            self._sweep_at_s = now_s + SWEEP_EVERY_S
            self._health.refused_probes = self._listener.refused
            self.node.end_dead_runs()
            if not self._api.is_alive():
                raise DynaPowerError("the API has stopped, so no job could be ended. Stopping")

    def reload(self, path: Path | None) -> None:
        """Jobs that are running keep their terms. A bad file changes nothing."""
        try:
            config = load_config(path)
        except Exception as error:
            self._health.is_config_good = False
            log.error("the last good configuration stays in use:\n%s", error)
            return
        daemon = self.node.config.daemon.model_copy(update={"run_group": config.daemon.run_group})
        if daemon != config.daemon:
            log.warning("the changes under `daemon:` need a restart")
        _log_doubts(config)
        self.node.config = replace(config, daemon=daemon)
        self._health.is_config_good = True
        log.info("reloaded: %d policies", len(config.policies))


def _log_doubts(config: Config) -> None:
    for doubt in config.doubts():
        log.warning("%s", doubt)
