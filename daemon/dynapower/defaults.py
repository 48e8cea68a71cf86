"""Where things are unless the site says otherwise."""

from pathlib import Path

CONFIG = "/etc/dynapower/config.yaml"
# While a file of this name stands beside the configuration, DynaPower does nothing.
DISABLED = "disabled"
# Beside the configuration too.
TOKENS = "tokens.json"
# The step by which a command reaches a job's other nodes has its errand in this variable.
RELAY = "DYNAPOWER_RELAY"
SOCKET = "/run/dynapower/api.sock"
STATE_DIR = "/var/lib/dynapower"
PROBE = Path(__file__).absolute().with_name("libdynapower_probe.so")
