import json
import os
import pty
import subprocess
from contextlib import suppress

from tests.support.site import clean_environment


def test_the_demo_saves_energy_and_puts_the_limit_back(dynapower):
    result = json.loads(dynapower("demo --seconds 14 --json"))
    assert result["level"] == "simulated"
    assert result["saving"] > 0.03
    assert result["final_limit_w"] == result["found_limit_w"]
    assert "energy saved" in result["summary"][-1]


def test_it_is_plain_text_off_a_terminal(dynapower):
    output = dynapower("demo --seconds 2")
    assert output.startswith("SIMULATED")
    assert output.isascii()
    assert "\x1b" not in output


def test_it_is_live_on_a_terminal():
    ours, theirs = pty.openpty()
    environ, screen = clean_environment() | {"TERM": "xterm", "PYTHONUTF8": "1"}, b""
    with subprocess.Popen(["dynapower", "demo", "--seconds=2"], stdout=theirs, env=environ) as demo:
        os.close(theirs)
        with suppress(OSError):  # the terminal has closed
            while part := os.read(ours, 65536):
                screen += part
    os.close(ours)
    assert demo.returncode == 0
    assert screen.count(b"Top kernel") > 2
