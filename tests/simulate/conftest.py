import importlib
import os

import pytest

from jchgen import UserError


def sionna(module):
    """A user's machine may lack Sionna; CI may not."""
    try:
        return importlib.import_module(f"jchgen.simulate.{module}")
    except UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def rt():
    return sionna("sionna_rt").rt


@pytest.fixture(scope="session")
def sionna_phy():
    return sionna("sionna_phy")
