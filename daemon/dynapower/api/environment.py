"""The variables that inject the probe into a task."""

from dynapower.cupti import cupti_folders
from dynapower.defaults import PROBE
from dynapower.policy.schema import Daemon


def probe_environment(daemon: Daemon, job_id: str) -> dict[str, str]:
    environment = {
        "CUDA_INJECTION64_PATH": str(PROBE),
        "DYNAPOWER_PROBE_SOCKET": str(daemon.probe_socket),
        "DYNAPOWER_JOB": job_id,
    }
    if folders := cupti_folders(daemon.cupti_dir):
        environment["DYNAPOWER_CUPTI_PATH"] = ":".join(map(str, folders))
    return environment
