"""A wideband site with a closed form, at map coordinates of millions of metres.

Its users see the BS, the ground, a wall, a far wall whose delay wraps around, and an upright edge.
Those at y < −20 have no line of sight.
"""

import numpy as np

from jchgen.data.dataset import Dataset
from jchgen.radio.noise import with_noise
from jchgen.radio.panels import Panel, Site
from jchgen.radio.paths import Paths, response
from jchgen.radio.subcarriers import even_grid

LIGHT = 299_792_458.0
ORIGIN = np.array([691_000.0, 5_334_000.0, 0.0])
BS, EDGE = np.array([0.0, 0.0, 12.0]), np.array([22.0, -45.0, 0.0])
SITE = Site(
    Panel(2, 4),
    Panel(2, 2),
    tuple(ORIGIN + BS),
    carrier_hz=6e9,
    subcarriers_hz=even_grid(24, 1.5e6),
)
# Each image of the BS, how its axes are mirrored, and its loss.
IMAGES = [
    (BS, (1, 1, 1), 1.0),
    (BS * (1, 1, -1), (1, 1, -1), -0.4),
    ((0, 90, 12), (1, -1, 1), 0.7),
    ((0, -290, 12), (1, -1, 1), 1.5),
]


def positions(count, seed):
    return ORIGIN + np.random.default_rng(seed).uniform((30, -30, 1.5), (70, 20, 1.5), (count, 3))


def paths(where):
    at, rays = where - ORIGIN, []
    for number, (image, mirror, loss) in enumerate(IMAGES):
        length = np.linalg.norm(image - at, axis=1)
        towards = (image - at) / length[:, None]
        seen = (at[:, 1] > -20) | (number > 1)
        rays.append((loss * seen / length, length, towards, -towards * mirror))
    before, after = (np.linalg.norm((x - EDGE)[..., :2], axis=-1) for x in (BS, at))
    length = np.hypot(before + after, BS[2] - at[:, 2])
    point = EDGE + np.outer(at[:, 2] + (BS[2] - at[:, 2]) * after / (before + after), (0, 0, 1))
    ends = [(point - x) / np.linalg.norm(point - x, axis=1, keepdims=True) for x in (at, BS)]
    rays.append((0.4 / np.sqrt(after * length), length, *ends))
    sizes, lengths, arrivals, departures = (np.stack(x, axis=1) for x in zip(*rays, strict=True))
    gains = 1e-4 * sizes * np.exp(-2j * np.pi * SITE.carrier_hz * lengths / LIGHT)
    return Paths(gains[..., None, None], arrivals, departures, lengths / LIGHT)


def channels(where, subcarriers_hz=SITE.subcarriers_hz):
    return response(paths(where), SITE.panels, np.array(subcarriers_hz)).astype(np.complex64)


def measured(where, seed, error_m=0.5):
    """With noise, a phase and a clock for each user, and rough positions."""
    rng, tones = np.random.default_rng(seed), np.array(SITE.subcarriers_hz)
    phase, clock = rng.random((2, len(where), 1, 1, 1))
    turned = channels(where) * np.exp(2j * np.pi * (phase + clock * 2e-7 * tones))
    noisy = with_noise(turned.astype("c8")[:, None], rng.uniform(0.05, 0.4, len(where)), rng)[:, 0]
    rough = where + rng.normal(size=where.shape) * (error_m, error_m, 0)
    return {"channels": noisy, "positions": rough}


def dataset(count=60):
    where = positions(count, 0)
    return Dataset.in_memory("yard", SITE, {"channels": channels(where), "positions": where})


def match(truth, made):
    """The squared correlation of each pair, which forgives only a common phase and gain."""
    a, b = (x.reshape(len(x), -1).astype(complex) for x in (truth, made))
    return abs((a.conj() * b).sum(1)) ** 2 / (abs(a) ** 2).sum(1) / (abs(b) ** 2).sum(1)
