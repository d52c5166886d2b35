"""Point sources that explain many users' paths: the BS, and its mirror images in walls and ground.

They are fitted to the paths alone, so neither the BS's position nor its orientation is needed.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jchgen.radio.extraction import apertures, wrapped
from jchgen.radio.panels import Site

SOURCES = 12
STARTS = 256
FIT_STEPS = 120
MOST_PATHS = 1200
# Misfits are in units of the panels' resolution.
FIRST_TOLERANCE, TOLERANCE = 0.5, 0.25
# A source needs as many users as it has degrees of freedom, or it may be chance.
LEAST_SUPPORT = 3.0


class ImageSources(NamedTuple):
    places: Float[Any, "sources 3"]
    """In local coordinates."""
    axes: Float[Any, "sources 2 3"]
    """The directions in which the BS's columns and rows count up, mirrored with the source."""


def frequencies_from(
    site: Site,
    places: Float[Any, "*batch 3"],
    axes: Float[Any, "*batch 2 3"],
    users: Float[Any, "*batch 3"],
) -> Float[Any, "*batch 4"]:
    """Of the straight path from a source to a user whose panel is not rotated."""
    xp = (offset := users - places).__array_namespace__()
    x, y, z = (offset[..., axis] for axis in range(3))
    scale = 2 * np.pi / xp.sqrt(x * x + y * y + z * z + 1e-12)
    at_bs = (axes[..., at, 0] * x + axes[..., at, 1] * y + axes[..., at, 2] * z for at in (0, 1))
    spacings = (*site.ue_panel.spacing[::-1], *site.bs_panel.spacing[::-1])
    steps = zip(spacings, (-y, z, *at_bs), strict=True)
    return xp.stack([spacing * scale * along for spacing, along in steps], axis=-1)


def fit_sources(
    site: Site,
    bs_place: Float[np.ndarray, " 3"] | None,
    users: Float[np.ndarray, "n 3"],
    frequencies: Float[np.ndarray, "n paths 4"],
    shares: Float[np.ndarray, "n paths"],
    weights: Float[np.ndarray, " 4"],
) -> ImageSources:
    """Improve many guesses at once, then keep those that explain the most. Unused ones repeat."""
    rng = np.random.default_rng(0)
    chosen = np.argsort(-(shares * rng.uniform(0.1, 1, shares.shape)), axis=None)
    user, path = np.divmod(np.resize(chosen[:MOST_PATHS], MOST_PATHS), shares.shape[1])
    worth = np.sqrt(shares[user, path]) * (np.arange(MOST_PATHS) < len(chosen))
    size = max(np.ptp(users, axis=0).max(), 1e-3)
    where, seen = users[user] / size, frequencies[user, path]

    seeds = rng.choice(MOST_PATHS, STARTS, p=worth / worth.sum())
    places, axes = _guesses(site, where[seeds], seen[seeds], rng)
    if bs_place is not None:
        own = site.in_bs_axes(np.eye(3)).T[1:] * [[1], [-1]]
        places[0], axes[0] = bs_place / size, own
    given = ImageSources(places.astype(np.float32), axes.astype(np.float32))
    arrays = (x.astype(np.float32) for x in (where, seen, worth, weights))
    fitted, fits = jax.device_get(_improve(site, given, *arrays))

    kept: list[int] = []
    explained = np.zeros(MOST_PATHS)
    for _ in range(SOURCES):
        gains = np.maximum(fits - explained, 0) @ worth
        if kept and gains.max() < LEAST_SUPPORT * worth[worth > 0].mean():
            break
        kept.append(gains.argmax())
        explained = np.maximum(explained, np.minimum(2 * fits[kept[-1]], 1))
    kept = np.resize(kept, SOURCES).tolist()
    return ImageSources((fitted.places[kept] * size).astype(np.float32), fitted.axes[kept])


def _guesses(
    site: Site,
    users: Float[np.ndarray, "n 3"],
    seen: Float[np.ndarray, "n 4"],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """For each path, an upright source at a random distance that would give it."""
    spacings = np.array([*site.ue_panel.spacing[::-1], *site.bs_panel.spacing[::-1]])
    sines = np.clip(seen / (2 * np.pi * spacings), -0.99, 0.99)
    sines = np.where(apertures(site) > 0, sines, rng.uniform(-1, 1, sines.shape) * (1, 0.3, 1, 0.3))
    front, back, mirrored = rng.choice([-1, 1], (3, len(users)))

    def bearing(sideways: np.ndarray, vertical: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        return np.arctan2(sideways, ahead * np.sqrt(np.maximum(1 - sideways**2 - vertical**2, 0)))

    arrival = bearing(-sines[:, 0], sines[:, 1], front)
    rise = np.where(
        rng.random(len(users)) < 0.5,
        sines[:, 1],
        abs(sines[:, 3]) * np.where(sines[:, 1] > 0, 1, -1),
    )
    level = np.sqrt(1 - rise**2)
    towards_user = np.column_stack([level * np.cos(arrival), level * np.sin(arrival), rise])
    places = users - towards_user * np.exp(rng.uniform(np.log(0.1), np.log(2), (len(users), 1)))
    yaw = arrival - mirrored * bearing(sines[:, 2], sines[:, 3], back)
    along_row = mirrored[:, None] * np.column_stack([-np.sin(yaw), np.cos(yaw), 0 * yaw])
    down_column = np.where(rise * sines[:, 3] < 0, -1, 1)[:, None] * np.array([0, 0, 1])
    return places, np.stack([along_row, down_column], axis=1)


@partial(jax.jit, static_argnums=0)
def _improve(
    site: Site, guesses: ImageSources, users: Array, seen: Array, worth: Array, weights: Array
) -> tuple[ImageSources, Float[Array, "sources paths"]]:
    def squared(sources: ImageSources) -> ImageSources:
        row, column = sources.axes[:, 0], sources.axes[:, 1]
        row /= jnp.linalg.norm(row, axis=1, keepdims=True)
        column -= row * jnp.sum(row * column, axis=1, keepdims=True)
        column /= jnp.linalg.norm(column, axis=1, keepdims=True)
        return ImageSources(sources.places, jnp.stack([row, column], axis=1))

    def fits(sources: ImageSources, tolerance: Array | float) -> Array:
        places, axes = squared(sources)
        expected = frequencies_from(site, places[:, None], axes[:, None], users[None])
        misfit = sum(
            (wrapped(expected[..., d] - seen[None, :, d]) * weights[d]) ** 2 for d in range(4)
        )
        return jnp.square(1 / (1 + misfit / (2 * tolerance**2)))

    optimizer = optax.adam(optax.cosine_decay_schedule(0.04, FIT_STEPS, 0.03), b2=0.9)

    def step(
        carry: tuple[ImageSources, Any], tolerance: Array
    ) -> tuple[tuple[ImageSources, Any], None]:
        gradient = jax.grad(lambda sources: -jnp.sum(fits(sources, tolerance) @ worth))(carry[0])
        change, state = optimizer.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    tolerances = jnp.geomspace(FIRST_TOLERANCE, TOLERANCE, FIT_STEPS)
    (fitted, _), _ = jax.lax.scan(step, (guesses, optimizer.init(guesses)), tolerances)
    return squared(fitted), fits(fitted, TOLERANCE)
