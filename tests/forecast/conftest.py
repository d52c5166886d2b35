import jax
import numpy as np
import pytest

import jchgen
from jchgen.forecast.noise import with_noise
from jchgen.simulate.synthetic import Synthetic


@pytest.fixture(scope="session")
def cdl():
    """Histories at 20 dB, and their true futures."""
    history, future = np.split(Synthetic().held_out("test", 24, 40), [30], axis=1)
    return np.asarray(with_noise(jax.random.key(0), history, (20.0, 20.0))), future


@pytest.fixture(scope="session")
def pretrained():
    return jchgen.load("pretrained")


def nmse_db(forecast, future):
    return 20 * np.log10(np.linalg.norm(forecast - future) / np.linalg.norm(future) + 1e-12)
