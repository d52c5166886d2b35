import jax
import numpy as np
import pytest

from jchgen.forecast.noise import with_noise
from jchgen.simulate.synthetic import Synthetic


@pytest.fixture(scope="session")
def cdl():
    """Histories at 20 dB, and their true futures."""
    history, future = np.split(Synthetic().held_out("test", 24, 40), [30], axis=1)
    return np.asarray(with_noise(jax.random.key(0), history, (20.0, 20.0))), future
