"""Fresh Python processes, and their memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# To put before a script. `ru_maxrss` will not do: a child's starts at its parent's peak.
STATUS = """
def status(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) * 1024
"""
on_linux = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], {**os.environ, **environment}
    # An installed package has its bytecode, as Numba has here.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout
