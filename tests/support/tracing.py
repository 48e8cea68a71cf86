import subprocess
from importlib.metadata import files

from dynapower.defaults import PROBE
from dynapower.kernels.listener import Listener


def trace(command, folder, environment):
    """Runs a command with the probe in it. Gives its output, and the probe's messages."""
    messages, socket = [], folder / "probe.sock"
    listener = Listener(socket, lambda _: True, lambda *received: messages.append(received[2]))
    injection = {"CUDA_INJECTION64_PATH": str(PROBE), "DYNAPOWER_PROBE_SOCKET": str(socket)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment | injection, **pipes) as job:
        while job.poll() is None:
            listener.poll(0.02)
        output = job.stdout.read()
    for _ in range(100):
        listener.poll(0)
    listener.close()
    assert job.returncode == 0, output
    return output, messages


def with_nvidias_cupti(environment):
    """The test program brings no libcupti, so the one in NVIDIA's wheel is put on its path."""
    library = next(f for f in files("nvidia-cuda-cupti") if f.name.startswith("libcupti.so"))
    path = [str(library.locate().parent), environment.get("LD_LIBRARY_PATH")]
    return {**environment, "LD_LIBRARY_PATH": ":".join(filter(None, path))}
