"""Where each path of a wideband user comes from, as the same path at the users around it shows.

After any number of reflections, a path comes from an image source: a point. If an edge has
diffracted it too, it comes from that edge's image: a line, which it reached after some way. Either
gives its length at any position, and so its delay, its direction and the phase of its carrier.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from jchgen.base.console import progress
from jchgen.base.threads import CORES, in_threads
from jchgen.radio.band import LIGHT_M_PER_S, Band
from jchgen.radio.extraction import wrapped
from jchgen.radio.joint_extraction import Found
from jchgen.radio.panels import Site
from jchgen.radio.paths import frequency_steps
from jchgen.site.neighbours import NeighbourSearch, nearest_rows

FIRST_WITNESSES, WITNESSES = 10, 28
PATHS_PER_PASS = 128
# Tolerances, as direction cosines, that shrink as a fit settles.
FIRST_SLACKS = (0.12, 0.06, 0.02, 0.006, 0.002, 0.0)
SLACKS = (0.01, 0.003, 0.001, 0.0)
# An extraction's true errors, over those that it states for the worst rest.
ERROR_SHARE = 0.15
# Errors that extraction cannot see, of which a site's is chosen. The last says that lengths are
# not on a common clock, or that UEs are turned at random.
LENGTH_FLOORS_M = (1e-3, 1e-2, 0.1, 1.0, 1e6)
COSINE_FLOORS = (1e-3, 1e-2, 0.1, 1e3)
PHASE_TRIALS = 24
# The log odds by which a path's curvature must show that its delay has wrapped around.
WRAP_EVIDENCE = 25.0


class Source(NamedTuple):
    place: Float[Any, "*paths 3"]
    """In metres from the path's user. Of an edge, the point abreast of the image source."""
    axis: Float[Any, "*paths 3"]
    """The edge's direction."""
    before: Float[Any, "*paths"]
    """Metres from the image source to the edge's line. 0: there is no edge."""


class Ray(NamedTuple):
    longer: Float[Any, "*paths"]
    """Metres, over the length at the path's user."""
    towards: Float[Any, "*paths 3"]
    """The direction from which it arrives."""
    spreading: Float[Any, "*paths"]
    """Its amplitude, over that at the path's user."""
    reach: Float[Any, "*paths"]
    """Metres to the edge, or to the image source if there is none."""


def ray_at(source: Source, step: Float[Array, "*paths 3"]) -> Ray:
    """At `step` metres from the path's user. Lengths are never subtracted, so float32 is enough."""
    place, axis, before = source
    height, rise = dot(place, axis), dot(step, axis)
    foot, aside = place - height[..., None] * axis, step - rise[..., None] * axis
    was, now = (jnp.sqrt(dot(x, x) + 1e-6) for x in (foot, foot - aside))
    length_was, length = jnp.hypot(was + before, height), jnp.hypot(now + before, height - rise)
    wider = dot(aside, aside - 2 * foot) / (was + now)
    squares = wider * (was + now + 2 * before) + rise * (rise - 2 * height)
    towards = (foot - aside) * (1 + before / now)[..., None] + (height - rise)[..., None] * axis
    reach_was, reach = length_was * was / (was + before), length * now / (now + before)
    return Ray(
        squares / (length_was + length),
        towards / length[..., None],
        jnp.sqrt(length_was / length * reach_was / reach),
        reach,
    )


def dot(a: Float[Array, "*batch 3"], b: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]


class Wavefronts(NamedTuple):
    source: Source
    length: Float[Any, "*paths"]
    """Its delay in metres, unwrapped."""
    mirror: Float[Any, "*paths 2 3"]
    """How its two spatial frequencies at the BS follow `Ray.towards`."""
    mirror_doubt: Float[Any, "*paths 2"]
    """Their standard deviation for each radian that the ray turns."""
    support: Float[Any, "*paths"]
    """From 0 to 1: how sure it is that other users see this source."""
    trust: Float[Any, "*paths"]
    """From 0 to 1: how sure it is that the source gives the carrier's phase."""
    doubt: Float[Any, "*paths"]
    """If so, that phase's standard deviation for each metre from the user."""


class _Seen(NamedTuple):
    """The paths of witnesses, nearest first. The first is the path's own user, with only it."""

    step: Float[Array, "witnesses 3"]
    counts: Bool[Array, " witnesses"]
    """False for one that repeats, where users are few."""
    values: Float[Array, "witnesses 6 paths"]
    """The length, the four spatial frequencies, and the log of the amplitude."""
    variances: Float[Array, "witnesses 6 paths"]
    gains: Complex[Array, "witnesses pairs paths"]


class _Link(NamedTuple):
    steps: Float[Array, " 4"]
    """The spatial frequencies of a unit direction cosine."""
    periods: Float[Array, " 6"]
    clutter: Float[Array, " 6"]
    """How far apart the unrelated paths of one cluster lie. 0 for what the panels cannot see."""
    floors: Float[Array, " 6"]
    wavenumber: Float[Array, ""]


class _Guess(NamedTuple):
    """Of azimuth, elevation, log length, log share of it after the edge, the edge's azimuth, and
    the error of the path's own length."""

    mean: Float[Array, "*starts 6"]
    spread: Float[Array, "*starts 6"]
    level: Float[Array, "*starts"]
    """1 for a level edge, 0 for an upright one."""


class Survey(NamedTuple):
    wavefronts: Wavefronts
    synchronised: bool
    """Whether the users' delays are on one clock."""


def fit_wavefronts(
    site: Site,
    band: Band,
    bs_place: Float[np.ndarray, " 3"] | None,
    places: Float[np.ndarray, "n 3"],
    found: Found,
    gain_db: Float[np.ndarray, " n"],
) -> Survey:
    """For all paths, as [users, paths]. Places are local metres."""
    sizes = np.sqrt((abs(found.gains) ** 2).mean(axis=-1))
    metres = band.metres_per_turn / (2 * np.pi)
    period = band.metres_per_turn * band.period if band.period else 1e9
    lengths = found.frequencies[..., 4] * metres
    levels = np.where(sizes > 0, np.log(sizes + 1e-30) + gain_db[:, None] / 8.686, 1e3)
    values = np.dstack([lengths, found.frequencies[..., :4], levels]).mT
    errors = ERROR_SHARE * np.dstack(
        [found.errors[..., 4] * metres, found.errors[..., :4], 0 * sizes]
    )
    others = nearest_rows(places, places, WITNESSES, leave_own_out=True)
    rows = np.column_stack([np.arange(len(places)), others])
    counts = np.arange(WITNESSES + 1) < len(np.unique(places, axis=0))
    spacing = NeighbourSearch(np.unique(places, axis=0)).nearest(places, skip=2)[0][:, 0] + 1e-3
    steps, seen = np.array(frequency_steps(site.panels)), np.array(site.panels.grid) > 1
    tap = band.metres_per_turn / np.ptp(band.steps)
    direct = (
        np.zeros(len(places)) if bs_place is None else np.linalg.norm(places - bs_place, axis=1)
    )
    # No path is shorter than the straight line.
    earliest = np.maximum(direct - tap / 2, -tap / 2)[:, None]
    unwrapped = earliest + (lengths - earliest) % period if band.period else lengths
    wavenumber = 2 * np.pi * (site.carrier_hz + band.reference_hz) if site.carrier_hz else 0.0

    def fit(floors: tuple[float, float], chosen: np.ndarray) -> tuple[Wavefronts, np.ndarray]:
        user, path = np.divmod(np.resize(chosen, PATHS_PER_PASS), sizes.shape[1])
        near = [x[rows[user]] for x in (values, errors.mT**2, found.gains.mT)]
        for x in near:
            x[:, 0] = x[np.arange(len(user)), 0, :, path][..., None]
        step = places[rows[user]].astype(float) - places[user, None]
        witnesses = _Seen(step, np.broadcast_to(counts, step.shape[:2]), *near)
        link = _Link(
            steps,
            np.array([period, *[2 * np.pi] * 4, 1e9]),
            np.array(
                [max(min(tap, period / 4), 3 * floors[0] % 1e6), *0.2 * abs(steps) * seen, 1.0]
            ),
            np.array(
                [floors[0], *abs(steps) * np.minimum(floors[1], [np.inf, np.inf, 0.01, 0.01]), 0.5]
            ),
            np.array(wavenumber / LIGHT_M_PER_S),
        )
        ranges = unwrapped[user, path]
        if floors[0] == LENGTH_FLOORS_M[-1]:
            ranges = np.maximum(direct[user], np.ptp(places, axis=0).max() / 2)
        ranges = np.maximum(ranges, spacing[user] / 4)
        guesses = _guesses(site, near[0][:, 0, 1:5, 0] / steps, ranges, period, floors)
        with jax.enable_x64():
            made = jax.device_get(_fit_all(link, witnesses, guesses, spacing[user]))
        return jax.tree.map(lambda x: x[: len(chosen)], made)

    worth = (sizes * np.random.default_rng(0).uniform(0.2, 1, sizes.shape)).ravel()
    used = np.argsort(-worth)[: np.count_nonzero(worth)]
    probes, floors = used[:PATHS_PER_PASS], (LENGTH_FLOORS_M[1], COSINE_FLOORS[1])
    for axis, choices in enumerate((LENGTH_FLOORS_M, COSINE_FLOORS[: 4 if seen[:2].any() else 1])):
        trials = [(x, floors[1]) if axis == 0 else (floors[0], x) for x in choices]
        evidence = [fit(trial, probes)[1].mean() for trial in trials]
        floors = trials[np.argmax(evidence)]

    passes, parts = np.array_split(used, -(-len(used) // PATHS_PER_PASS)), []
    with progress("finding sources", len(used)) as bar:
        for part, _ in in_threads(partial(fit, floors), passes, CORES):
            parts.append(part)
            bar.advance(len(part.trust))
    # An unused path has no gain, so any source will do.
    where = np.zeros(sizes.size, int)
    where[used] = np.arange(len(used))
    fronts = jax.tree.map(lambda *x: np.concatenate(x)[where.reshape(sizes.shape)], *parts)

    synchronised = floors[0] != LENGTH_FLOORS_M[-1]
    turns = np.maximum(np.rint((fronts.length - lengths) / period), 0)
    agrees = abs(lengths + turns * period - fronts.length) < period / 8
    unwrapped = np.where(agrees & (fronts.support > 0.9), lengths + turns * period, unwrapped)
    if not synchronised and band.period:
        unwrapped = (lengths + period / 8) % period - period / 8
    fronts = fronts._replace(length=unwrapped)
    return Survey(jax.tree.map(lambda x: x.astype(np.float32), fronts), synchronised)


def _guesses(
    site: Site,
    cosines: Float[np.ndarray, "n 4"],
    ranges: Float[np.ndarray, " n"],
    period: float,
    floors: tuple[float, float],
) -> _Guess:
    """As [n, starts]: every kind of source, in every direction that the UE's panel allows."""
    ue, steady = site.ue_panel, floors[1] < COSINE_FLOORS[-1]
    # Upright walls and a level ground keep a ray's slope.
    rise = cosines[:, 1] if ue.rows > 1 and steady else np.maximum(abs(cosines[:, 3]), 0.05)
    elevation = np.arcsin(np.clip(rise, -0.98, 0.98))
    if ue.columns > 1 and steady and ue.spacing[1] <= 0.5:
        front = np.arcsin(np.clip(cosines[:, 0] / np.cos(elevation), -0.9999, 0.9999))
        azimuths = np.column_stack([front, np.pi - front])
    else:
        azimuths = np.tile(np.arange(8) * np.pi / 4 + 0.1, (len(ranges), 1))
    # Periods more, whether the length is free, the share after an edge, and a level edge's angle.
    kinds = [
        (0, 0, 1, 0),
        (1, 0, 1, 0),
        (0, 1, 1, 0),
    ]
    kinds += [(0, 0, share, 0) for share in (0.7, 0.4, 0.18, 0.06)]
    kinds += [(0, 0, 0.35, angle) for angle in (0.5, 1.2, 1.9, 2.6)]
    more, free, share, angle = np.array(kinds).T
    azimuth, ranges = azimuths[..., None], ranges[:, None, None] + more * min(period, 1e4)
    loose = np.minimum(free + (floors[0] + 0.05) / ranges, 1)
    mean = azimuth, elevation[:, None, None], np.log(ranges), np.log(share), azimuth + angle, 0
    spread = 0.5, 0.3, loose, (share < 1) + 1e-6, 0.7 * (angle > 0) + 1e-6, 10 + 0 * azimuth
    mean, spread = (np.stack(np.broadcast_arrays(*x), -1) for x in (mean, spread))
    level = np.broadcast_to(angle > 0, mean.shape[:-1]).astype(float)
    return _Guess(*(x.reshape(len(x), -1, *x.shape[3:]) for x in (mean, spread, level)))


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
    link: _Link, seen: _Seen, spacing: Array, prior: _Guess, guess: Array, slack: Array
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
    squares = sum(misfits(seen.values[:, n], n) ** 2 * weights[:, n, None] for n in range(6))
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
        path, belongs, slopes, misfit, variances, _inverse_root(precision), descent, evidence
    )


def _settle(
    link: _Link, seen: _Seen, spacing: Array, slacks: tuple[float, ...], prior: _Guess, guess: Array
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
def _fit_all(link: _Link, seen: _Seen, guesses: _Guess, spacing: Array) -> tuple[Wavefronts, Array]:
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

    (changes, after), narrowed = jax.lax.scan(update, (starts, jnp.eye(7)), (rows, phases, noise))
    left = wrapped(phases[None] - changes @ rows.T)
    ratios = jnp.sqrt(1 + 2 * np.pi / noise)[None] * jnp.exp(-(left**2) / (2 * noise[None]))
    odds = jnp.log(0.1 + 0.9 * ratios).sum(axis=1) - jnp.sum(changes**2, axis=1) / 2
    best = odds.argmax()
    return root @ changes[best], root @ after @ root.T, odds[best] - narrowed.sum()


def _fit_mirror(
    link: _Link, seen: _Seen, match: _Match, turns: Float[Array, "witnesses 3"]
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
        root = jax.vmap(_inverse_root)(precision)
        covariance = root @ root.mT
        mirror = jnp.einsum("oij,wj,wo->oi", covariance, inputs, weights * outputs)
        rest = (outputs - inputs @ mirror.T) ** 2
    unknown = jnp.einsum("wi,oij,wj->o", turns, covariance[:, :3, :3], turns)
    return mirror[:, :3] * scales.T, jnp.sqrt(unknown / (jnp.sum(turns**2) + 1e-12)) * scales[0]


def _inverse_root(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The upper triangular R whose R·Rᵀ is the inverse of a small, positive definite matrix.

    Not by LAPACK: its batches take threads from XLA's pool, and two at once wait for each other.
    """
    size = len(matrix)

    def eliminate(column: Array, both: Array) -> Array:
        pivot = both[:, column] * jax.lax.rsqrt(jnp.maximum(both[column, column], 1e-12))
        order = jnp.arange(size)[None]
        rest = both - pivot[:, None] * pivot[None, :size] * (order > column)
        return jnp.where(order == column, pivot[:, None], rest)

    return jax.lax.fori_loop(0, size, eliminate, jnp.vstack([matrix, jnp.eye(size)]))[size:]
