"""The command as a real process, in an empty folder."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jchgen

PATIENCE_S = 300


class Command:
    SMALL_MODEL = (
        *("--config", "site_meanflow", "--network.width", 32, "--network.blocks", 1),
        *("--network.embedding", 16, "--batch-size", 32, "--validations", 0),
    )

    def __init__(self):
        self.started = []

    def start(self, *words, before="", **environment):
        """`before` is Python that runs first, in the same process."""
        program = f"{before}\nfrom jchgen.cli import main\nmain()"
        process = subprocess.Popen(
            [sys.executable, "-c", program, *map(str, words)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stderr=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0):
        said = process.communicate(timeout=PATIENCE_S)[1]
        assert process.returncode == status, said
        assert "Traceback" not in said
        return said

    def __call__(self, *words, status=0, **options):
        return self.finish(self.start(*words, **options), status)

    @staticmethod
    def wait_until(condition, process):
        for _ in range(PATIENCE_S * 100):
            if condition():
                return
            try:
                process.wait(0.01)
            except subprocess.TimeoutExpired:
                continue
            assert condition(), process.communicate()[1]
        pytest.fail("The command is stuck.")

    @staticmethod
    def assert_same_data(ours, theirs, tolerance=0.0):
        ours, theirs = (jchgen.read(Path(path)).arrays() for path in (ours, theirs))
        assert ours.keys() == theirs.keys()
        for key, values in theirs.items():
            np.testing.assert_allclose(ours[key], values, 0, tolerance * abs(values).max())


@pytest.fixture
def command(jchgen_command):
    yield (commands := Command())
    for process in commands.started:
        process.kill()
        process.communicate()
