"""Where each path of a wideband site comes from, and which of its delays have wrapped around."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jchgen.base.console import progress
from jchgen.base.threads import CORES, in_threads
from jchgen.radio.band import LIGHT_M_PER_S, Band
from jchgen.radio.joint_extraction import ERROR_SHARE, Found
from jchgen.radio.panels import Site
from jchgen.radio.paths import frequency_steps
from jchgen.site.neighbours import NeighbourSearch, nearest_rows
from jchgen.site.twin.geometry import Geometry
from jchgen.site.twin.repairs import locate, on_one_clock
from jchgen.site.twin.witnesses import Guess, Link, Seen, Wavefronts, fit_sources

WITNESSES = 28
PATHS_PER_PASS = 128
# The last ones say that lengths are not on a common clock, or that UEs are turned at random.
LENGTH_FLOORS_M = (1e-3, 1e-2, 0.1, 1.0, 1e6)
COSINE_FLOORS = (1e-3, 1e-2, 0.1, 1e3)
# Delays count from the moment of sending if the direct path's is that of so many users' strongest.
IN_SIGHT = 0.05
NO_PERIOD = 1e9


class Floors(NamedTuple):
    """Errors that extraction cannot see, such as those of positions. A site's data chooses them."""

    length_m: float
    cosine: float

    @property
    def synchronised(self) -> bool:
        return self.length_m < LENGTH_FLOORS_M[-1]


class Repairs(NamedTuple):
    places: Float[np.ndarray, "n 3"]
    position_error_m: float
    own_clocks: bool
    synchronised: bool
    """Whether the delays are on one clock now."""


def fit_wavefronts(
    site: Site,
    band: Band,
    geometry: Geometry,
    found: Found,
    gain_db: Float[np.ndarray, " n"],
) -> tuple[Wavefronts, Repairs]:
    """As [users, paths], and what had to be put right first."""
    places, error_m, direct = locate(site, geometry, found)
    geometry = geometry._replace(places=places)
    survey = _Survey(site, band, geometry, found, gain_db)
    worth = (survey.sizes * np.random.default_rng(0).uniform(0.2, 1, survey.sizes.shape)).ravel()
    used = np.argsort(-worth)[: np.count_nonzero(worth)]

    def evidence(floors: Floors) -> float:
        return float(survey.fit(floors, used[:PATHS_PER_PASS])[1].mean())

    lengths = [Floors(x, COSINE_FLOORS[1]) for x in LENGTH_FLOORS_M]
    floors = max(lengths, key=evidence)
    own_clocks, as_given = False, survey
    if not floors.synchronised:
        matched = on_one_clock(site, band, geometry, found, direct)
        survey = _Survey(site, band, geometry, matched, gain_db)
        floors = max(lengths[2:], key=evidence)
        if not (own_clocks := floors.synchronised):
            survey = as_given
    cosines = COSINE_FLOORS if max(site.panels.grid[:2]) > 1 else COSINE_FLOORS[:1]
    floors = max((Floors(floors.length_m, x) for x in cosines), key=evidence)

    passes, parts = np.array_split(used, -(-len(used) // PATHS_PER_PASS)), []
    with progress("finding sources", len(used)) as bar:
        for part, _ in in_threads(partial(survey.fit, floors), passes, CORES):
            parts.append(part)
            bar.advance(len(part.trust))
    # An unused path has no gain, so any source will do.
    where = np.zeros(survey.sizes.shape, int)
    where.flat[used] = np.arange(len(used))
    fronts = jax.tree.map(lambda *x: np.concatenate(x)[where], *parts)
    fronts = fronts._replace(length=survey.unwrapped(fronts, floors))
    return jax.tree.map(lambda x: x.astype(np.float32), fronts), Repairs(
        places, error_m, own_clocks, floors.synchronised
    )


class _Survey:
    """All users' paths, in the form that `fit_sources` takes."""

    def __init__(
        self,
        site: Site,
        band: Band,
        geometry: Geometry,
        found: Found,
        gain_db: Float[np.ndarray, " n"],
    ) -> None:
        places, anchors, bs_place = *geometry[:2], geometry.bs_place(site)
        self.site, self.band, self.places = site, band, places.astype(float)
        self.period = band.metres_per_turn * band.period if band.period else NO_PERIOD
        self.tap = band.metres_per_turn / np.ptp(band.steps)
        self.steps = np.array(frequency_steps(site.panels))
        self.sizes = sizes = np.sqrt((abs(found.gains) ** 2).mean(axis=-1))

        metres = band.metres_per_turn / (2 * np.pi)
        self.lengths = found.frequencies[..., 4] * metres
        levels = np.log(sizes + 1e-30) + gain_db[:, None] * np.log(10) / 20
        values = [self.lengths, found.frequencies[..., :4], np.where(sizes > 0, levels, 1e3)]
        errors = np.dstack([found.errors[..., 4] * metres, found.errors[..., :4], 0 * sizes])
        self.seen = np.dstack(values).mT, (ERROR_SHARE * errors.mT) ** 2, found.gains.mT

        distinct = np.unique(anchors, axis=0)
        others = nearest_rows(anchors, anchors, WITNESSES, leave_own_out=True)
        self.witnesses = np.column_stack([np.arange(len(places)), others])
        self.counts = np.arange(WITNESSES + 1) < len(distinct)
        self.spacing = NeighbourSearch(distinct).nearest(anchors, skip=2)[0][:, 0] + 1e-3

        self.direct = np.linalg.norm(places - (places if bs_place is None else bs_place), axis=1)
        excess = (self.lengths[:, 0] - self.direct + self.tap / 4) % self.period
        # No path is shorter than the straight line.
        least = self.direct[:, None] * (np.mean(excess < self.tap / 2) >= IN_SIGHT)
        self.earliest = self._from(least - self.tap / 2)

    def fit(self, floors: Floors, chosen: Int[np.ndarray, " n"]) -> tuple[Wavefronts, np.ndarray]:
        """Of at most a pass of paths, by their flat numbers; and the evidence for each."""
        user, path = np.divmod(np.resize(chosen, PATHS_PER_PASS), self.sizes.shape[1])
        near = [x[self.witnesses[user]] for x in self.seen]
        for x in near:
            x[:, 0] = x[np.arange(len(user)), 0, :, path][..., None]
        step = self.places[self.witnesses[user]] - self.places[user, None]
        seen = Seen(step, np.broadcast_to(self.counts, step.shape[:2]), *near)

        ranges = self.earliest[user, path]
        if not floors.synchronised:
            ranges = np.maximum(self.direct[user], np.ptp(self.places, axis=0).max() / 2)
        ranges = np.maximum(ranges, self.spacing[user] / 4)
        cosines = seen.values[:, 0, 1:5, 0] / self.steps
        guesses = _guesses(self.site, cosines, ranges, self.period, floors)
        with jax.enable_x64():
            made = fit_sources(self._link(floors), seen, guesses, self.spacing[user])
        return jax.tree.map(lambda x: x[: len(chosen)], jax.device_get(made))

    def unwrapped(self, fronts: Wavefronts, floors: Floors) -> Float[np.ndarray, "users paths"]:
        """Each delay in metres: the earliest that it can be, unless its source says another."""
        if not floors.synchronised:
            return self._from(-self.period / 8)
        turns = np.maximum(np.rint((fronts.length - self.lengths) / self.period), 0)
        lengths = self.lengths + turns * self.period
        agrees = (abs(lengths - fronts.length) < self.period / 8) & (fronts.support > 0.9)
        return np.where(agrees, lengths, self.earliest)

    def _from(self, least: np.ndarray | float) -> Float[np.ndarray, "users paths"]:
        return least + (self.lengths - least) % self.period if self.band.period else self.lengths

    def _link(self, floors: Floors) -> Link:
        site, steps = self.site, abs(self.steps)
        lengths = max(min(self.tap, self.period / 4), 3 * floors.length_m * floors.synchronised)
        at_bs = min(floors.cosine, 0.01)
        carrier_hz = site.carrier_hz + self.band.reference_hz if site.carrier_hz else 0.0
        return Link(
            steps=self.steps,
            periods=np.array([self.period, *[2 * np.pi] * 4, NO_PERIOD]),
            clutter=np.array([lengths, *0.2 * steps * (np.array(site.panels.grid) > 1), 1.0]),
            floors=np.array([floors.length_m, *steps * np.repeat([floors.cosine, at_bs], 2), 0.5]),
            wavenumber=np.array(2 * np.pi * carrier_hz / LIGHT_M_PER_S),
        )


def _guesses(
    site: Site,
    cosines: Float[np.ndarray, "n 4"],
    ranges: Float[np.ndarray, " n"],
    period: float,
    floors: Floors,
) -> Guess:
    """As [n, starts]: every kind of source, in every direction that the UE's panel allows."""
    ue, steady = site.ue_panel, floors.cosine < COSINE_FLOORS[-1]
    # Upright walls and a level ground keep a ray's slope.
    rise = cosines[:, 1] if ue.rows > 1 and steady else np.maximum(abs(cosines[:, 3]), 0.05)
    elevation = np.arcsin(np.clip(rise, -0.98, 0.98))
    if ue.columns > 1 and steady and ue.spacing[1] <= 0.5:
        front = np.arcsin(np.clip(cosines[:, 0] / np.cos(elevation), -0.9999, 0.9999))
        azimuths = np.column_stack([front, np.pi - front])
    else:
        azimuths = np.tile(np.arange(8) * np.pi / 4 + 0.1, (len(ranges), 1))
    # Periods more, whether the length is free, the share after an edge, and a level edge's angle.
    kinds = [(0.0, 0.0, 1.0, 0.0), (1, 0, 1, 0), (0, 1, 1, 0)]
    kinds += [(0, 0, share, 0) for share in (0.7, 0.4, 0.18, 0.06)]
    kinds += [(0, 0, 0.35, angle) for angle in (0.5, 1.2, 1.9, 2.6)]
    more, free, share, angle = np.array(kinds).T
    azimuth, ranges = azimuths[..., None], ranges[:, None, None] + more * min(period, 1e4)
    loose = np.minimum(free + (floors.length_m + 0.05) / ranges, 1)
    mean = azimuth, elevation[:, None, None], np.log(ranges), np.log(share), azimuth + angle, 0
    spread = 0.5, 0.3, loose, (share < 1) + 1e-6, 0.7 * (angle > 0) + 1e-6, 10 + 0 * azimuth
    stacked = [np.stack(np.broadcast_arrays(*x), -1) for x in (mean, spread)]
    level = np.broadcast_to(angle > 0, stacked[0].shape[:-1]).astype(float)
    return Guess(*(x.reshape(len(x), -1, *x.shape[3:]) for x in (*stacked, level)))
