"""Runs the awkward program with the probe and without, and insists that it cannot tell."""

import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

from dynapower.defaults import PROBE
from dynapower.kernels.wire import MOST_BYTES, Batch, Decoder

# The reasons for standing down, as in daemon/probe/wire.h.
NO_CUPTI, UNKNOWN_CUPTI, OTHER_TOOL, REFUSED, OLD_CUDA = range(1, 6)
FAULTY_CUPTI, MPS, STOPPED, TOO_COSTLY = range(6, 10)
JOB_ID, PATIENCE_S = "17", 30
# The probe has time to flush twice while the profiler runs.
PROFILE = ("call=profiler_start", "launch=profiled:300", "sync", "pause=450", "call=profiler_stop")


class Daemon:
    """The daemon's end of the socket, which reads only when it is asked to."""

    def __init__(self, path):
        self.path, self.batches, self.reasons = path, [], []
        self._server, self._clients = None, {}

    def start(self):
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.bind(str(self.path))
        self._server.listen()
        self._server.setblocking(False)

    def stop(self):
        for each in filter(None, [self._server, *self._clients]):
            each.close()
        self._server, self._clients = None, {}
        self.path.unlink(missing_ok=True)

    def read(self):
        for client, _ in _drain(self._server.accept) if self._server else ():
            client.setblocking(False)
            self._clients[client] = Decoder()
        for client, decoder in self._clients.items():
            for message in _drain(client.recv, MOST_BYTES):
                decoded = decoder.decode(message)
                if isinstance(decoded, Batch):
                    self.batches.append(decoded)
                elif decoded:
                    assert decoded.job_id == JOB_ID
                    self.reasons.append(memoryview(message).cast("I")[2])

    def read_until(self, holds):
        deadline_s = time.monotonic() + PATIENCE_S
        while self.read() or not holds():
            assert time.monotonic() < deadline_s, "waited in vain"
            time.sleep(0.005)

    @property
    def launches(self):
        total = Counter()
        for batch in self.batches:
            total.update({kernel.name: used[0] for kernel, used in batch.usage.items()})
        return total

    @property
    def lost(self):
        return sum(batch.lost for batch in self.batches)


def _drain(take, *arguments):
    try:
        while taken := take(*arguments):
            yield taken
    except BlockingIOError:
        return


class Job:
    def __init__(self, command, environment, daemon, probe=PROBE):
        self.command, self.environment, self.daemon = command, dict(environment), daemon
        self.probe, self.output, self.status = probe, None, None

    @contextmanager
    def running(self, *steps, **variables):
        """Compares the two runs on leaving."""
        command, environment = [*self.command, *steps], self.environment | variables
        injection = {
            "CUDA_INJECTION64_PATH": str(self.probe),
            "DYNAPOWER_PROBE_SOCKET": str(self.daemon.path),
            "DYNAPOWER_JOB": JOB_ID,
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        plain = subprocess.run(command, env=environment, timeout=PATIENCE_S, **pipes)
        assert plain.returncode >= 0, plain.stdout
        with subprocess.Popen(command, env=environment | injection, **pipes) as traced:
            try:
                yield traced
                self.output = traced.communicate(timeout=PATIENCE_S)[0]
            finally:
                traced.kill()
        self.status = traced.returncode
        ends = [(self.output, self.status), (plain.stdout, plain.returncode)]
        assert ends[0] == ends[1], "traced: {}\nuntraced: {}".format(*ends)
        self.daemon.read()

    def run(self, *steps, **variables):
        with self.running(*steps, **variables) as traced:
            self.daemon.read_until(lambda: traced.poll() is not None)
        return self.daemon
