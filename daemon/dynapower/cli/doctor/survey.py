"""What several checks need to know of the node. Each thing is looked up once, when first needed."""

import logging
import os
import socket
from contextlib import ExitStack
from functools import cached_property
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Self

from dynapower.cli.client import Client
from dynapower.cli.doctor.slurm import Slurm
from dynapower.cupti import cupti_folders
from dynapower.defaults import SOCKET
from dynapower.errors import DynaPowerError
from dynapower.gpu.interface import Gpu, GpuError
from dynapower.gpu.nvml import Nvml
from dynapower.policy.config import Config, load_config, load_daemon_section
from dynapower.policy.schema import Daemon
from dynapower.sockets import peer_of


class Survey:
    def __init__(self, config_file: Path | None) -> None:
        self.config_file = config_file
        self.slurm = Slurm()
        # Why there is no configuration, no GPU or no daemon, once each has been asked for.
        self.config_problem = self.driver_problem = self.daemon_problem = ""
        self.driver_warnings: list[str] = []
        # The libcupti that suits the driver, once the check for it has run.
        self.cupti: str | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def config(self) -> Config | None:
        try:
            return load_config(self.config_file)
        except DynaPowerError as error:
            self.config_problem = str(error)
            return None

    @cached_property
    def daemon(self) -> Daemon | None:
        """The `daemon:` section, which a mistake in a policy leaves readable."""
        try:
            return load_daemon_section(self.config_file)
        except DynaPowerError:
            return None

    @cached_property
    def socket_path(self) -> Path:
        if self.config_file and self.daemon:
            return self.daemon.socket
        return Path(os.environ.get("DYNAPOWER_SOCKET") or SOCKET)

    def client(self, timeout_s: float = 5.0) -> Client:
        return Client(str(self.socket_path), timeout_s)

    @cached_property
    def health(self) -> dict[str, Any] | None:
        try:
            return dict(self.client().call("GET", "/healthz"))
        except DynaPowerError as error:
            self.daemon_problem = str(error)
            return None

    @cached_property
    def daemon_pid(self) -> int | None:
        """None where nothing listens, and 0 for a daemon whose id cannot be had."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            try:
                connection.connect(str(self.socket_path))
            except (BlockingIOError, TimeoutError, PermissionError):
                return 0
            except OSError:
                return None
            return peer_of(connection).pid

    @cached_property
    def gpus(self) -> list[Gpu]:
        # Nvml logs why it leaves a GPU out, and that belongs in the report.
        heard, log = BufferingHandler(1000), logging.getLogger("dynapower.gpu")
        log.addHandler(heard)
        try:
            return list(self._stack.enter_context(Nvml()).gpus)
        except GpuError as error:
            self.driver_problem = str(error)
            return []
        finally:
            log.removeHandler(heard)
            self.driver_warnings = [record.getMessage() for record in heard.buffer]

    @property
    def cupti_folders(self) -> list[str]:
        """Those that the daemon passes to jobs in DYNAPOWER_CUPTI_PATH."""
        return list(map(str, cupti_folders(self.daemon.cupti_dir if self.daemon else None)))

    @property
    def wants_probe(self) -> bool:
        return self.config is None or self.config.site.probe
