import subprocess

import pytest

from tests.support.curves import SHAPES, as_csv
from tests.support.site import STEADY, clean_environment
from tests.support.waiting import wait_for


@pytest.fixture
def capped(site, rig):
    """A running daemon, with job 1 holding GPU 1 at 300 W."""
    site.configure(policies=STEADY)
    site.start().hook("prolog", policy="steady", gpus="1")
    wait_for(lambda: rig.limits_w == [600, 300, 600, 600])
    return site


@pytest.fixture
def dynapower(tmp_path):
    """Runs the command in a folder that has curves.csv and config.yaml. Gives what it printed."""
    (tmp_path / "curves.csv").write_text(as_csv(SHAPES.values()))
    (tmp_path / "config.yaml").write_text(f"daemon: {{state_dir: {tmp_path}/state}}")

    def run(line, fails=False):
        command = ["dynapower", *line.split()]
        done = subprocess.run(
            command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
        )
        assert (done.returncode != 0) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if fails else done.stdout

    return run
