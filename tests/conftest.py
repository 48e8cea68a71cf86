import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.standins.build import build
from tests.standins.rig import Rig
from tests.support.site import Site

# Before numpy loads: the simulator forks, and its matrices are tiny.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# The audit logs of tests send nothing to this machine's own journal.
os.environ["DYNAPOWER_JOURNALD"] = "off"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")


def _open_folder():
    """Short enough for a socket's path, and open to the other users that tests act as."""
    folder = Path(tempfile.mkdtemp(prefix="dp-", dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


folder = pytest.fixture(_open_folder)
_session_folder = pytest.fixture(_open_folder, scope="session", name="session_folder")


@pytest.fixture(scope="session")
def standins(session_folder):
    return build(session_folder)


@pytest.fixture
def rig(standins, folder):
    return Rig(standins, folder)


@pytest.fixture
def site(rig, folder):
    """Its daemon is not started yet."""
    site = Site(folder, rig.environment)
    yield site
    site.close()
