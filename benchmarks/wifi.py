"""Raw CSI of a slowly moving Wi-Fi receiver, as a card reports it: 3 antennas × 30 subcarriers."""

import numpy as np
from jaxtyping import Complex

from jchgen.data.dataset import Timing
from jchgen.radio.panels import Panel, Panels
from jchgen.radio.paths import Paths, response

LINK = Timing(1e-3, subcarriers_hz=tuple(312.5e3 * np.r_[-28:-1:2, -1:28:2, 28]), recorded=True)
WAVELENGTH_M, PATHS = 0.056, 40


def recordings(
    count: int, frames: int, speed_m_per_s: tuple[float, float], seed: int
) -> Complex[np.ndarray, "count frames 3 30"]:
    """In a room, at 15 to 30 dB SNR, with a new phase, timing and gain in each packet."""
    rng, tones = np.random.default_rng(seed), np.array(LINK.subcarriers_hz)
    directions = rng.normal(size=(count, PATHS, 3)) * (1, 1, 0.3)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    excess = rng.exponential(size=(count, PATHS)) * (np.arange(PATHS) > 0)
    gains = rng.normal(size=(count, PATHS, 2)) @ [1, 1j] * np.exp(-excess / 2)
    gains[:, 0] *= rng.uniform(1, 8, count)
    dopplers = rng.uniform(*speed_m_per_s, (count, 1)) / WAVELENGTH_M * directions[..., 0]
    delays = excess * rng.uniform(15e-9, 60e-9, (count, 1))
    paths = Paths(gains[..., None, None], directions, directions, delays, dopplers)
    csi = response(paths, Panels(Panel(1, 1), Panel(1, 3)), tones, 1e-3 * np.arange(frames))[
        :, :, 0
    ]
    csi /= np.sqrt(np.mean(abs(csi) ** 2, axis=(1, 2, 3), keepdims=True))
    noise = rng.normal(size=(*csi.shape, 2)) @ [1, 1j] / 2**0.5
    csi += noise * 10 ** (-rng.uniform(15, 30, (count, 1, 1, 1)) / 20)
    phase, timing, gain = rng.uniform(-1, 1, (3, count, frames, 1, 1))
    turn = np.exp(2j * np.pi * (phase + 25e-9 * timing * tones))
    return (csi * turn * (1 + 0.05 * gain)).astype(np.complex64)
