"""Where things are unless the site says otherwise. The hook client reads this: no imports."""

CONFIG = "/etc/dynapower/config.yaml"
SOCKET = "/run/dynapower/api.sock"
STATE_DIR = "/var/lib/dynapower"
PROBE_FILE = "libdynapower_probe.so"
