"""How far a wideband site's paths can be carried, by drawing each training user from the others.

On an array that is not calibrated, paths are only a way to store a channel. Moved apart, they
would make channels that the receiver never reports.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jchgen.radio.panels import Site
from jchgen.site.evaluation import metrics

MOST_USERS, MOST_VALUES, DRAWS = 200, 2**21, 8
# The standard errors by which another habit must beat the usual one.
STANDARD_ERRORS = 2
# Over so many users, a ratio of mean powers that fading does not explain.
FEWEST_USERS, UNEVEN = 20, 2.5


class Habits(NamedTuple):
    distance_power: Float[Any, ""] = np.array(2.3, np.float32)
    """A neighbour's weight falls with this power of its distance."""
    follows: Float[Any, ""] = np.array(1, np.float32)
    """1: each path follows its own source. 0: a neighbour's paths stay together, as measured."""


HABITS = [Habits(), *(Habits(*np.float32(x)) for x in ((1.2, 1), (2.3, 0), (1.2, 0), (0.6, 0)))]


def has_uneven_antennas(site: Site, channels: Complex[np.ndarray, "n ue bs subcarriers"]) -> bool:
    """Plane waves give a panel's antennas the same mean power."""
    power = np.array([np.mean(abs(x).astype(float) ** 2, axis=-1) for x in channels])
    power /= power.mean(axis=(1, 2), keepdims=True)
    mean = power.mean(axis=0).reshape(site.by_polarisation)
    sides = mean.mean(axis=(2, 3)), mean.mean(axis=(0, 1))
    uneven = any((x.max(axis=1) > UNEVEN * x.min(axis=1)).any() for x in sides)
    return uneven and len(channels) >= FEWEST_USERS


def best_habits(
    site: Site,
    channels: Complex[np.ndarray, "n ue bs subcarriers"],
    from_others: Callable[[Habits, np.ndarray], np.ndarray],
) -> Habits:
    """`from_others` draws a channel for each of some users, without that user's own place."""
    most = int(np.clip(MOST_VALUES // channels[0].size, 32, MOST_USERS))
    users = np.random.default_rng(0).permutation(len(channels))[:most]

    size = max(metrics.CHUNK_VALUES // (DRAWS * channels[0].size), 1)

    def energies(habits: Habits) -> Float[np.ndarray, " users"]:
        parts = []
        for some in np.split(users, range(size, len(users), size)):
            drawn = from_others(habits, some.repeat(DRAWS)).reshape(-1, DRAWS, *site.channel_shape)
            parts.append(metrics.by_row(metrics.per_channel(site, channels[some], drawn))["energy"])
        return np.concatenate(parts)

    uneven = has_uneven_antennas(site, channels)
    first, *others = (x for x in HABITS if not (uneven and x.follows))
    usual = energies(first)
    gains = [usual - energies(habits) for habits in others]
    sure = [x.mean() - STANDARD_ERRORS * x.std() / len(x) ** 0.5 for x in gains]
    return others[np.argmax(sure)] if max(sure) > 0 else first
