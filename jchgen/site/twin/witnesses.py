"""One path's source, fitted to the same path at the users around it, who are its witnesses.

It works in float64, on lengths in metres and spatial frequencies in radians.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from jchgen.base.matrices import inverse_root
from jchgen.radio.extraction import wrapped
from jchgen.site.twin.rays import Ray, Source, dot, ray_at

FIRST_WITNESSES = 10
# Tolerances, as direction cosines, that shrink as a fit settles.
FIRST_SLACKS = (0.12, 0.06, 0.02, 0.006, 0.002, 0.0)
SLACKS = (0.01, 0.003, 0.001, 0.0)
PHASE_TRIALS = 24
# The log odds by which a path's curvature must show that its delay has wrapped around.
WRAP_EVIDENCE = 25.0


class Wavefronts(NamedTuple):
    source: Source
    length: Float[Any, "*paths"]
    """In metres: first from the source, and in the end the path's unwrapped delay."""
    mirror: Float[Any, "*paths 2 3"]
    """How its two spatial frequencies at the BS follow `Ray.towards`."""
    mirror_doubt: Float[Any, "*paths 2"]
    """Their standard deviation for each radian that the ray turns."""
    support: Float[Any, "*paths"]
    """From 0 to 1: whether other users seem to see this source."""
    trust: Float[Any, "*paths"]
    """From 0 to 1: how sure it is that the source gives the carrier's phase."""
    doubt: Float[Any, "*paths"]
    """If so, that phase's standard deviation for each metre from the user."""


class Seen(NamedTuple):
    """The paths of witnesses, nearest first. The first is the path's own user, with only it."""

    step: Float[Any, "witnesses 3"]
    counts: Bool[Any, " witnesses"]
    """False for one that repeats, where users are few."""
    values: Float[Any, "witnesses 6 paths"]
    """The length, the four spatial frequencies, and the log of the amplitude."""
    variances: Float[Any, "witnesses 6 paths"]
    gains: Complex[Any, "witnesses pairs paths"]


class Link(NamedTuple):
    steps: Float[Any, " 4"]
    """The spatial frequencies of a unit direction cosine."""
    periods: Float[Any, " 6"]
    clutter: Float[Any, " 6"]
    """How far apart the unrelated paths of one cluster lie. 0 for what the panels cannot see."""
    floors: Float[Any, " 6"]
    wavenumber: Float[Any, ""]


class Guess(NamedTuple):
    """Of azimuth, elevation, log length, log share of it after the edge, the edge's azimuth, and
    the error of the path's own length."""

    mean: Float[Any, "*starts 6"]
    spread: Float[Any, "*starts 6"]
    level: Float[Any, "*starts"]
    """1 for a level edge, 0 for an upright one."""


def _source(guess: Float[Array, " 6"], level: Array) -> Source:
    azimuth, elevation, length, share = guess[0], guess[1], jnp.exp(guess[2]), jnp.exp(guess[3])
    flat = jnp.cos(elevation)
    image = length * jnp.stack(
        [flat * jnp.cos(azimuth), flat * jnp.sin(azimuth), jnp.sin(elevation)]
    )
    axis = jnp.stack([level * jnp.cos(guess[4]), level * jnp.sin(guess[4]), 1 - level])
    across = image - dot(image, axis) * axis
    return Source(
        image - (1 - share) * across, axis, (1 - share) * jnp.sqrt(dot(across, across) + 1e-6)
    )


class _Match(NamedTuple):
    """Of a guess with each witness's path that suits it best."""

    path: Array
    belongs: Float[Array, " witnesses"]
    slopes: Float[Array, "witnesses 3 6"]
    """Of the length and the UE's frequencies, by the guess."""
    misfit: Float[Array, "witnesses 6"]
    variances: Float[Array, "witnesses 6"]
    root: Float[Array, "6 6"]
    """Of the guess's covariance."""
    descent: Float[Array, " 6"]
    evidence: Float[Array, ""]
    """The log of how much likelier the witnesses' paths are with this source than by chance."""


def _match(
    link: Link, seen: Seen, spacing: Array, prior: Guess, guess: Array, slack: Array
) -> _Match:
    own = seen.values[0, :, 0]

    def predict(guess: Array) -> tuple[Array, tuple[Array, Ray]]:
        ray = ray_at(_source(guess, prior.level), seen.step)
        made = jnp.column_stack(
            [own[0] + guess[5] + ray.longer, ray.towards[:, 1:] * link.steps[None, :2]]
        )
        return made, (made, ray)

    slopes, (made, ray) = jax.jacfwd(predict, has_aux=True)(guess)
    at_bs = jnp.broadcast_to(own[3:5], (len(made), 2))
    expected = jnp.column_stack([made, at_bs, own[5] + jnp.log(ray.spreading)])
    distance = jnp.sqrt(dot(seen.step, seen.step))[:, None]
    turn = ray.towards - ray.towards[:1]
    # Until its mirror is known, a path may turn either way at the BS. One that meets an edge
    # leaves the BS as before, unless it meets the edge at another point.
    at_edge = abs(dot(turn, _source(guess, prior.level).axis[None]))
    turn = jnp.where(prior.mean[3] < 0, 1.5 * at_edge, 0.7 * jnp.sqrt(dot(turn, turn)))[:, None]
    loose = slack * distance / (distance + spacing) * 2
    loose = jnp.hstack([slack * distance, loose, loose, turn + loose, turn + loose, 0 * turn])
    common = (loose * jnp.concatenate([jnp.ones(1), link.steps, jnp.ones(1)])[None]) ** 2
    common += link.floors[None] ** 2
    sees = (link.clutter > 0)[None]

    def misfits(values: Array, axis: int) -> Array:
        gap = values - expected[:, axis, None]
        return gap - link.periods[axis] * jnp.rint(gap * (1 / link.periods[axis]))

    weights = sees / (common + seen.variances[:1, :, 0])
    squares: Any = sum(misfits(seen.values[:, n], n) ** 2 * weights[:, n, None] for n in range(6))
    path = squares.argmin(axis=1)
    values, variances = (jnp.take_along_axis(x, path[:, None, None], 2) for x in seen[2:4])
    misfit = jnp.hstack([misfits(values[:, n], n) for n in range(6)])
    variances = variances[..., 0] + common
    square = jnp.sum(sees * misfit**2 / variances, axis=1)
    # Student's t, as a path that extraction has merged with another errs by far more.
    narrower = jnp.log(jnp.prod(1 + link.clutter[None] ** 2 / variances, axis=1)) / 2
    odds = narrower - 4 * jnp.log1p(square / 4) - 2
    first = jnp.arange(len(odds)) == 0
    belongs = jnp.where(first, 1, jax.nn.sigmoid(odds) * seen.counts)
    weights = (belongs * 8 / (4 + square))[:, None] * (sees / variances)[:, :3]
    weighted = (slopes * weights[..., None]).reshape(-1, 6)
    away = (guess - prior.mean) / prior.spread
    precision = weighted.T @ slopes.reshape(-1, 6) + jnp.diag(prior.spread**-2)
    descent = weighted.T @ misfit[:, :3].ravel() - away / prior.spread
    evidence = jnp.where(first, odds, jax.nn.softplus(odds) * seen.counts).sum() - away @ away / 2
    return _Match(
        path, belongs, slopes, misfit, variances, inverse_root(precision), descent, evidence
    )


def _settle(
    link: Link, seen: Seen, spacing: Array, slacks: tuple[float, ...], prior: Guess, guess: Array
) -> tuple[Array, _Match]:
    """Gauss-Newton steps. The match is that before the last one, which changes little."""

    def step(guess: Array, slack: Array) -> tuple[Array, _Match]:
        match = _match(link, seen, spacing, prior, guess, slack)
        move = match.root @ (match.descent @ match.root)
        guess += move / jnp.maximum(abs(move[:5]).max() / 0.7, 1)
        return guess.at[3].min(0.0), match

    guess, matches = jax.lax.scan(step, guess, jnp.array(slacks))
    match = jax.tree.map(lambda x: x[-1], matches)
    # Occam's razor: a source with more freedom must explain more.
    narrowed = jnp.log(prior.spread / match.root.diagonal()).sum()
    return guess, match._replace(evidence=match.evidence - narrowed)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0))
def fit_sources(link: Link, seen: Seen, guesses: Guess, spacing: Array) -> tuple[Wavefronts, Array]:
    """Try every guess on the nearest witnesses, and the best one on all."""
    near = jax.tree.map(lambda x: x[: FIRST_WITNESSES + 1], seen)
    tried, matches = jax.vmap(partial(_settle, link, near, spacing, FIRST_SLACKS))(
        guesses, guesses.mean
    )
    unwraps = jnp.exp(tried[:, 2]) > jnp.exp(guesses.mean[0, 2]) + link.periods[0] / 2
    best = jnp.nan_to_num(matches.evidence - WRAP_EVIDENCE * unwraps, nan=-np.inf).argmax()
    prior = jax.tree.map(lambda x: x[best], guesses)
    guess, match = _settle(link, seen, spacing, SLACKS, prior, tried[best])

    def ray(guess: Array, step: Array) -> Ray:
        return ray_at(_source(guess, prior.level), step)

    gains = jnp.take_along_axis(seen.gains, match.path[:, None, None], 2)[..., 0]
    phases = jnp.angle(gains @ gains[0].conj()) + link.wavenumber * ray(guess, seen.step).longer
    drift = 0.15 * jnp.sqrt(dot(seen.step, seen.step)) / spacing
    noise = (
        0.03 + drift**2 + ((np.pi * 2 / link.clutter[0]) ** 2 * match.variances[:, 0]).clip(max=9)
    )
    slopes = jnp.column_stack([-link.wavenumber * match.slopes[:, 0, :5], jnp.ones(len(noise))])
    change, covariance, odds = _lock_phase(match, slopes, phases, noise)
    trust = jax.nn.sigmoid(odds - 1) * (link.wavenumber > 0)
    guess = guess.at[:5].add(jnp.where(trust > 0.5, change[:5], 0)).at[3].min(0.0)
    ring = spacing * jnp.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
    around = link.wavenumber * jax.jacfwd(lambda x: ray(x, ring).longer)(guess)[:, :5]
    doubt = (
        jnp.sqrt(jnp.maximum(jnp.mean(jnp.sum(around @ covariance[:5, :5] * around, 1)), 0))
        / spacing
    )

    towards = ray(guess, seen.step).towards
    mirror, mirror_doubt = _fit_mirror(link, seen, match, towards - towards[:1])
    support = jax.nn.sigmoid(match.evidence - 2)
    source = _source(guess, prior.level)
    fronts = Wavefronts(source, jnp.exp(guess[2]), mirror, mirror_doubt, support, trust, doubt)
    return fronts, match.evidence


def _lock_phase(
    match: _Match,
    slopes: Float[Array, "witnesses 6"],
    phases: Float[Array, " witnesses"],
    noise: Float[Array, " witnesses"],
) -> tuple[Float[Array, " 6"], Float[Array, "6 6"], Float[Array, ""]]:
    """The change of the guess at which the witnesses' phases agree, its covariance, and its odds.

    A phase gives a length but for whole wavelengths. Kalman filters from several starts settle
    those from the nearest witness outward. The sixth unknown is now the common phase.
    """
    root = jnp.zeros((6, 7)).at[:5, :6].set(match.root[:5]).at[5, 6].set(3.0)
    starts = np.random.default_rng(0).normal(size=(PHASE_TRIALS, 7)) * (np.arange(7) < 6)
    starts *= np.linspace(0, 2, PHASE_TRIALS)[:, None]
    rows, noise = slopes @ root, noise / (match.belongs + 1e-9)

    def update(state: tuple[Array, Array], witness: tuple[Array, ...]) -> tuple[Any, Array]:
        (changes, covariance), (row, phase, noise) = state, witness
        along = covariance @ row
        spread = row @ along
        surprise = wrapped(phase - changes @ row)
        surprise /= 1 + (surprise**2 / (6 * (spread + noise))) ** 2
        changes += jnp.outer(surprise, along) / (spread + noise)
        covariance -= jnp.outer(along, along) / (spread + noise)
        return (changes, covariance), jnp.log1p(spread / noise) / 2

    (changes, after), narrowed = jax.lax.scan(
        update, (jnp.array(starts), jnp.eye(7)), (rows, phases, noise)
    )
    left = wrapped(phases[None] - changes @ rows.T)
    ratios = jnp.sqrt(1 + 2 * np.pi / noise)[None] * jnp.exp(-(left**2) / (2 * noise[None]))
    odds = jnp.log(0.1 + 0.9 * ratios).sum(axis=1) - jnp.sum(changes**2, axis=1) / 2
    best = odds.argmax()
    return root @ changes[best], root @ after @ root.T, odds[best] - narrowed.sum()


def _fit_mirror(
    link: Link, seen: Seen, match: _Match, turns: Float[Array, "witnesses 3"]
) -> tuple[Float[Array, "2 3"], Float[Array, " 2"]]:
    """A robust regression of the frequencies at the BS on how the ray has turned."""
    inputs = jnp.column_stack([turns, jnp.ones(len(turns))])
    errors = jnp.take_along_axis(seen.variances, match.path[:, None, None], 2)[:, 3:5, 0]
    scales = abs(link.steps[2:])[None]
    floor = errors / scales**2 + (0.003 + 0.03 * dot(turns, turns)[:, None] ** 0.5) ** 2
    outputs, rest = match.misfit[:, 3:5] / scales, 0.1 * dot(turns, turns)[:, None]
    for _ in range(3):
        weights = match.belongs[:, None] / (floor + rest)
        precision = jnp.einsum("wo,wi,wj->oij", weights, inputs, inputs) + 2 * jnp.eye(4)[None]
        root = jax.vmap(inverse_root)(precision)
        covariance = root @ root.mT
        mirror = jnp.einsum("oij,wj,wo->oi", covariance, inputs, weights * outputs)
        rest = (outputs - inputs @ mirror.T) ** 2
    unknown = jnp.einsum("wi,oij,wj->o", turns, covariance[:, :3, :3], turns)
    return mirror[:, :3] * scales.T, jnp.sqrt(unknown / (jnp.sum(turns**2) + 1e-12)) * scales[0]
