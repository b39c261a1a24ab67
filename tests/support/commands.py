"""The command line, as a user runs it."""

import subprocess
import sys
import time
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("tunewright")


def tunewright(*arguments, status=0, **options):
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert (result.returncode, "Traceback" in result.stderr) == (status, False), (
        result.stderr + result.stdout
    )
    return result


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0
