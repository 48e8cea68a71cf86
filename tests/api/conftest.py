import subprocess

import pytest

from dynapower.api import admission, directory, server, tcp
from tests.api import harness
from tests.support.manual import blocks
from tests.support.needs import need_program


@pytest.fixture
def unstarted(folder, monkeypatch):
    api = harness.Api(folder)
    monkeypatch.setattr(server, "peer_of", api.take_peer)
    monkeypatch.setattr(directory, "identify", harness.identify)
    monkeypatch.setattr(tcp, "address_of", harness.address_of)
    # So that no answer depends on how busy the machine is.
    monkeypatch.setattr(server, "REQUEST_WITHIN_S", 120)
    monkeypatch.setattr(admission, "PATIENCE_S", dict.fromkeys(admission.PATIENCE_S, 60))
    yield api
    if api.service:
        api.service.__exit__()


@pytest.fixture
def api(unstarted):
    return unstarted.start()


def _authority(tmp_path_factory):
    need_program("openssl")
    folder = tmp_path_factory.mktemp("authority")
    (script,) = (each for each in blocks("security.md", "sh") if "openssl" in each)
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    return harness.Authority(folder)


authority = pytest.fixture(_authority, scope="session", name="authority")
other_authority = pytest.fixture(_authority, scope="session", name="other_authority")
