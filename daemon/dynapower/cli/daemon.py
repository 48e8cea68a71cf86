"""`dynapower daemon`."""

import logging
import os
import resource
import signal
import socket

from dynapower import __version__
from dynapower.cli.console import ConfigOption, config_path
from dynapower.errors import DynaPowerError

log = logging.getLogger(__name__)

WANTED_DESCRIPTORS = 16384


def daemon(config: ConfigOption = None) -> None:
    """Manage this node's GPUs. SIGHUP reloads; SIGTERM puts them back and stops."""
    signals: list[int] = []
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))

    from dynapower.api.service import Service
    from dynapower.gpu.nvml import Nvml
    from dynapower.node.clock import Clock
    from dynapower.policy.config import load_config
    from dynapower.records.state_dir import holding

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    path = config_path(config)
    loaded = load_config(path)
    _allow_more_descriptors()
    with Nvml() as nvml, holding(loaded.daemon.state_dir):
        if not nvml.gpus:
            raise DynaPowerError("the NVIDIA driver lists no usable GPU. Check `nvidia-smi`")
        with Service(loaded, nvml.gpus, Clock()) as service:
            where = (a if isinstance(a, str) else f"{a[0]}:{a[1]}" for a in service.addresses)
            count = len(nvml.gpus)
            log.info("DynaPower %s serves %d GPU(s) on %s", __version__, count, ", ".join(where))
            _tell_systemd("READY=1")
            while set(signals) <= {signal.SIGHUP}:
                if signal.SIGHUP in signals:
                    signals.remove(signal.SIGHUP)
                    service.reload(config_path(config))
                service.poll(0.25)
            _tell_systemd("STOPPING=1")
        changed = [each.info.uuid for each in service.node.gpus() if each.is_changed]
        if left := ", ".join([*changed, *service.node.stranded]):
            raise DynaPowerError(f"{left} could not be put back. Run `dynapower-reset`")
    log.info("stopped, with every GPU as it was found")


def _allow_more_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, WANTED_DESCRIPTORS)), hard))


def _tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            try:
                notify.sendto(state.encode(), address.replace("@", "\0", address[0] == "@"))
            except OSError as error:
                log.warning("cannot notify systemd: %s", error)
