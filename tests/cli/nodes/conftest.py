import subprocess
from contextlib import closing

import pytest

from tests.support.mock_nodes import TOKEN, MockNodes


@pytest.fixture
def nodes(tmp_path):
    with closing(MockNodes(tmp_path)) as nodes:
        yield nodes


@pytest.fixture
def on_all(nodes):
    """Runs a command on every mock node."""

    def run(*words, timeout="120s", **variables):
        command = ["dynapower", *words, "--partition=all", f"--timeout={timeout}"]
        environ = nodes.environment | variables
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=300)
        assert "Traceback" not in done.stderr
        assert TOKEN not in done.stdout + done.stderr
        return done

    return run
