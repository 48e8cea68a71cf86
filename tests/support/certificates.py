"""A certificate authority in a scratch folder."""

import ssl
import subprocess

from tests.support.needs import need_program


class Authority:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self.pem, self._key = self._make("ca", "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, name, *names):
        """`names` are such as IP:127.0.0.2 or DNS:n1. Gives the certificate and its key."""
        signed = ["-CA", self.pem, "-CAkey", self._key, "-addext", "basicConstraints=CA:FALSE"]
        named = ["-addext", f"subjectAltName={','.join(names)}"] if names else []
        return self._make(name, *signed, *named)

    def serving(self, *names):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue("server", *names))
        return context

    def _make(self, name, *options):
        pem, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        command = [need_program("openssl"), "req", "-x509", "-newkey", "ec", "-noenc", "-days", "2"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN=test {name}"]
        command += ["-keyout", key, "-out", pem, *options]
        subprocess.run(command, check=True, capture_output=True)
        return pem, key
