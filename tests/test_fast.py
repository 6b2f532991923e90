"""Runs tests/fast on the CPU with XLA's optimisations, which others turn off to compile sooner."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = sorted(Path(__file__).parent.glob("fast/test_*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_optimised(file):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_FLAGS", "PYTEST"))}
    command = [sys.executable, "-m", "pytest", "-q", str(file)]
    environment |= {"CCGJAX_TEST_OPTIMISED": "1", "JAX_PLATFORMS": "cpu"}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0 and " passed" in ran.stdout, ran.stdout + ran.stderr
