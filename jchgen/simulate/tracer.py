"""Paths from Sionna RT, with the rays shot once for all users.

Sionna's `PathSolver` has three stages: rays from the BS find chains of surfaces and edges, the
image method fits each chain to a receiver, and the field calculator weighs the valid paths. It
repeats the first stage in every call, and receivers of one call evict each other's chains from a
shared hash table. Chains depend on the BS alone, so here they are found once and tried on every
user. That is much faster, and a user's channel cannot depend on the other users.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, concatenate, take
from jchgen.radio.paths import Paths
from jchgen.simulate.scenario import Scenario
from jchgen.simulate.scene import Scene, as_points
from jchgen.simulate.sionna_rt import dr, mi, rt

MAX_CHAINS = 1_000_000
# Two chains in one slot lose one of them: at this size, under 0.1% of a city's 30,000.
HASH_SLOTS = 2**25
PAIRS_PER_BATCH = 1_000_000
MAX_USERS_PER_BATCH = 1024

NO_PATHS = {
    "user": np.empty(0, int),
    "gain": np.empty(0, complex),
    "delay_s": np.empty(0),
    "arrival": np.empty((0, 3)),
    "departure": np.empty((0, 3)),
}


class _Unobstructed:
    """A scene that hides the receiver from no surface, so that the search keeps every chain."""

    def __init__(self, scene: Any) -> None:
        self.ray_intersect = scene.ray_intersect

    def ray_test(self, ray: Any, active: Any) -> Any:
        return mi.Bool(False)


class _ChainSearch(rt.path_solvers.SBDeterministicCandidateGenerator):
    """Sionna's search, with a hash table that is sized apart from the far heavier path buffer."""

    def _shoot_and_bounce(
        self, scene: Any, bs: Any, users: Any, paths: Any, rays: int, _slots: int, *rest: Any
    ) -> None:
        super()._shoot_and_bounce(_Unobstructed(scene), bs, users, paths, rays, HASH_SLOTS, *rest)


class Tracer:
    """Isotropic, vertically polarised antennas in synthetic arrays."""

    def __init__(self, scene: Scene, scenario: Scenario) -> None:
        self._scene, self._scenario = scene, scenario
        self._bs = as_points(np.array([scenario.bs_position]))
        self._chains = self._search(self._bs, scenario.depth, MAX_CHAINS)
        if self._chains.buffer_size >= MAX_CHAINS:
            raise UserError(f"Over {MAX_CHAINS:,} chains of surfaces. Lower --rays or --depth.")
        users = PAIRS_PER_BATCH // max(self._chains.buffer_size, 1)
        self.batch_size = min(users, MAX_USERS_PER_BATCH)

    def has_los(self, positions: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, " n"]:
        seen = self._search(as_points(positions), 0, len(positions)).target_indices
        return np.isin(np.arange(len(positions)), np.array(seen))

    def paths(self, positions: Float[np.ndarray, "n 3"]) -> list[Paths]:
        """Those of the user at each position, which is in metres."""
        # Dr.Jit compiles its kernels anew for each number of users.
        padded = np.resize(positions, (max(self.batch_size, len(positions)), 3))
        users = as_points(padded)
        kinds = (self._search(users, 0, len(padded)), self._fit_chains(users))
        found = [self._weigh(kind, users) for kind in kinds if kind.buffer_size]
        table = _distinct(concatenate([NO_PATHS, *found]))
        table = take(table, np.argsort(table["user"], kind="stable"))
        delays = table["delay_s"]
        gains = table["gain"] * np.exp(-2j * np.pi * self._scenario.carrier_hz * delays)
        departures = self._scenario.site.in_bs_axes(table["departure"])
        bounds = np.searchsorted(table["user"], np.arange(len(positions) + 1))
        return [
            Paths(gains[own, None, None], table["arrival"][own], departures[own], delays[own])
            for own in map(slice, bounds[:-1], bounds[1:])
        ]

    def _search(self, users: Any, depth: int, most_paths: int) -> Any:
        """The direct paths to `users` at depth 0; otherwise the chains, which suit any user."""
        scenario = self._scenario
        paths = _ChainSearch()(
            mi_scene=self._scene.mitsuba,
            src_positions=self._bs,
            tgt_positions=users,
            samples_per_src=scenario.rays if depth else 1,
            max_num_paths_per_src=most_paths,
            max_depth=depth,
            los=depth == 0,
            specular_reflection=True,
            diffuse_reflection=False,
            refraction=scenario.refraction,
            diffraction=scenario.diffraction,
            edge_diffraction=False,
            seed=scenario.seed,
        )
        paths.schedule()
        dr.eval()
        paths.shrink()
        return paths

    def _fit_chains(self, users: Any) -> Any:
        if not self._chains.buffer_size:
            return self._chains
        paths = self._chains.tile(dr.width(users))
        pair = dr.arange(mi.UInt, paths.buffer_size)
        dr.scatter(paths.target_indices, pair // self._chains.buffer_size, pair)
        paths = rt.path_solvers.image_method.ImageMethod()(
            scene=self._scene.mitsuba,
            paths=paths,
            diffraction=self._scenario.diffraction,
            diffraction_lit_region=True,
            src_positions=self._bs,
            tgt_positions=users,
        )
        paths.discard_invalid()
        return paths

    def _weigh(self, paths: Any, users: Any) -> Columns:
        scenario = self._scenario
        antenna = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
        paths = rt.path_solvers.field_calculator.FieldCalculator()(
            wavelength=self._scene.sionna.wavelength,
            paths=paths,
            samples_per_src=scenario.rays,
            diffraction=scenario.diffraction,
            src_positions=self._bs,
            tgt_positions=users,
            src_orientations=as_points(np.radians([scenario.bs_orientation_deg])),
            tgt_orientations=dr.zeros(mi.Point3f, dr.width(users)),
            src_antenna_patterns=antenna.antenna_pattern.patterns,
            tgt_antenna_patterns=antenna.antenna_pattern.patterns,
        )
        paths.schedule()
        gain = np.array(paths.a[0][0].real) + 1j * np.array(paths.a[0][0].imag)
        return {
            "user": np.array(paths.target_indices),
            "gain": np.where(np.array(paths.valid), gain, 0),
            "delay_s": np.array(paths.tau, np.float64),
            "arrival": np.array(paths.k_rx, np.float64).T,
            "departure": np.array(paths.k_tx, np.float64).T,
        }


def _distinct(paths: Columns) -> Columns:
    """Drop empty and repeated paths.

    Sionna tells planes apart by a rounded hash, so two triangles of one wall can give two chains,
    and then one reflection at twice its amplitude.
    """
    paths = take(paths, paths["gain"] != 0)
    # Each feature is in units of its tolerance.
    features = np.column_stack(
        [
            paths["user"] * 2.0,
            paths["delay_s"] / 3e-11,
            np.log(abs(paths["gain"])) / 1e-2,
            paths["departure"] / 1e-3,
            paths["arrival"] / 1e-3,
        ]
    )
    repeats = KDTree(features).query_pairs(1.0, p=np.inf, output_type="ndarray")[:, 1]
    return take(paths, ~np.isin(np.arange(len(features)), repeats))
