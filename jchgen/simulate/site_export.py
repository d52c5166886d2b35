"""Place a scenario's users and trace them, a shard at a time."""

import importlib.metadata
import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jchgen.base.console import Progress, note, progress
from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.base.settings import as_json, checked
from jchgen.data.dataset import POSITION_BYTES, Columns, Recipe, concatenate, cut, row_count, take
from jchgen.data.outputs import require_space, rows_per_shard
from jchgen.data.records import write_records
from jchgen.radio.panels import Site
from jchgen.radio.paths import response
from jchgen.simulate.scenario import Scenario
from jchgen.simulate.scene import Scene
from jchgen.simulate.sionna_rt import mi
from jchgen.simulate.tracer import Tracer

# Each group has its own random streams. It is one shard, or several of large wideband channels.
USERS_PER_GROUP = 1024
PLACES_PER_DRAW = 4096
# A search for users ends after this many draws of places, or traced users, without a find.
MOST_EMPTY_DRAWS = 50
MOST_USERS_WITHOUT_PATH = 1000


def export_site(
    scenario: Scenario, out: Path, listed: Float[np.ndarray, "n coordinates"] | None = None
) -> int:
    """Ray-trace `scenario` into the dataset folder `out`, or finish doing so. Returns its rows.

    `listed` users, in metres, take the place of the disc. Without a z they stand on the ground.
    """
    scenario = checked(scenario)
    site, users = scenario.site, scenario.count if listed is None else len(listed)
    if site.subcarriers_hz and site.subcarriers_hz[0] <= -scenario.carrier_hz:
        raise UserError("The subcarriers reach below 0 Hz. Lower --subcarrier-spacing-hz.")
    if listed is not None and scenario.visibility == "mixed":
        raise UserError(
            "--visibility mixed needs the disc. With --positions, use any, los or nlos."
        )
    scene = Scene(scenario.scene, scenario.carrier_hz)
    if not scenario.indoor and scene.is_covered(np.array([scenario.bs_position]))[0]:
        raise UserError(
            f"--bs-position {scenario.bs_position} is inside a building or under the ground. "
            "Move it outdoors, or pass --indoor for an indoor site."
        )
    row_bytes = 8 * math.prod(site.channel_shape) + POSITION_BYTES
    require_space(out, users * row_bytes)
    per_shard = USERS_PER_GROUP
    if site.subcarriers_hz:
        per_shard = min(per_shard, rows_per_shard(row_bytes))
    with progress("tracing", users) as bar:
        traced = lru_cache(1)(TracedUsers(scene, scenario, listed, bar).group)

        def make_shard(shard: int) -> Columns:
            group, first = divmod(shard * per_shard, USERS_PER_GROUP)
            return _as_channels(site, take(traced(group), np.s_[first : first + per_shard]))

        provenance = _provenance(scene, scenario, listed)
        rows = write_records(
            out, Recipe(site, provenance, math.ceil(users / per_shard), make_shard)
        )
        bar.reach(users)
    if rows < users:
        note(f"Dropped {users - rows} of {users} users, for lack of a path or by --visibility.")
    return rows


def _as_channels(site: Site, users: Columns) -> Columns:
    """The sum over each user's paths (eq. 1 of the site paper)."""
    channels = np.empty((row_count(users), *site.channel_shape), np.complex64)
    grid = None if site.subcarriers_hz is None else np.array(site.subcarriers_hz)
    for row, paths in enumerate(users["paths"]):
        channels[row] = response(paths, site.panels, grid)
    return {"channels": channels, "positions": users["positions"], "los": users["los"]}


class TracedUsers:
    def __init__(
        self,
        scene: Scene,
        scenario: Scenario,
        listed: Float[np.ndarray, "n coordinates"] | None,
        bar: Progress,
    ) -> None:
        self._scene, self._scenario, self._listed, self._bar = scene, scenario, listed, bar
        self._tracer = Tracer(scene, scenario)
        self._wanted_los = {"los": [True], "nlos": [False]}.get(scenario.visibility, [True, False])
        self._done = 0

    def group(self, number: int) -> Columns:
        """The `positions` and `los` of its users that are reached, and each one's `paths`."""
        self._done = start = number * USERS_PER_GROUP
        if self._listed is None:
            return self._from_disc(number, min(USERS_PER_GROUP, self._scenario.count - start))
        return self._from_list(self._listed[start : start + USERS_PER_GROUP])

    def _from_list(self, positions: Float[np.ndarray, "n coordinates"]) -> Columns:
        if positions.shape[1] == 2:
            positions = self._scene.above_ground(positions, self._scenario.height)
        users = {"positions": positions, "los": self._tracer.has_los(positions)}
        batches = []
        for batch in cut(users, self._tracer.batch_size):
            batches.append(self._trace(batch))
            self._advance(row_count(batch))
        traced = concatenate(batches)
        return take(traced, np.isin(traced["los"], self._wanted_los))

    def _from_disc(self, group: int, count: int) -> Columns:
        """The first `count` users of the group's own streams, so `--count` only adds users."""
        seed = (self._scenario.seed, group)
        if self._scenario.visibility != "mixed":
            return concatenate(islice(self._reached(seed, self._wanted_los), count))
        streams = [self._reached((*seed, los), [bool(los)]) for los in (0, 1)]
        # Each pair of rows has one user of each kind, so that any prefix is half and half.
        pairs = np.tile([0, 1], (USERS_PER_GROUP // 2, 1))
        kinds = np.random.default_rng((*seed, 2)).permuted(pairs, axis=1).ravel()
        return concatenate(next(streams[kind]) for kind in kinds[:count])

    def _reached(self, seed: tuple[int, ...], wanted_los: list[bool]) -> Iterator[Columns]:
        """Single users of the disc that have a path."""
        without_path = 0
        for batch in self._placed(np.random.default_rng(seed), wanted_los):
            traced = self._trace(batch)
            without_path = 0 if row_count(traced) else without_path + row_count(batch)
            if without_path > MOST_USERS_WITHOUT_PATH:
                raise UserError("No path reaches these users. Check --bs-position and --depth.")
            for user in cut(traced, 1):
                self._advance(1)
                yield user

    def _placed(self, rng: np.random.Generator, wanted_los: list[bool]) -> Iterator[Columns]:
        """Batches of users, uniform over the part of the disc that the scenario allows."""
        scenario, batch_size = self._scenario, self._tracer.batch_size
        waiting = {"positions": np.empty((0, 3)), "los": np.empty(0, bool)}
        empty_draws = 0
        while empty_draws < MOST_EMPTY_DRAWS:
            area, turn = rng.random((2, PLACES_PER_DRAW))
            offsets = scenario.radius * np.sqrt(area) * np.exp(2j * np.pi * turn)
            places = np.column_stack([offsets.real, offsets.imag]) + scenario.bs_position[:2]
            positions = self._scene.above_ground(places.round(3), scenario.height)
            los = self._tracer.has_los(positions)
            keep = np.isin(los, wanted_los) & (scenario.indoor | ~self._scene.is_covered(positions))
            empty_draws = 0 if keep.any() else empty_draws + 1
            waiting = concatenate([waiting, {"positions": positions[keep], "los": los[keep]}])
            while row_count(waiting) >= batch_size:
                yield take(waiting, np.s_[:batch_size])
                waiting = take(waiting, np.s_[batch_size:])
        kind = "" if len(wanted_los) > 1 else f" with{'' if wanted_los[0] else 'out'} line of sight"
        raise UserError(
            f"Found no outdoor user{kind} within {scenario.radius:g} m of the BS. "
            "Change --bs-position, --radius or --visibility."
        )

    def _trace(self, users: Columns) -> Columns:
        paths = self._tracer.paths(users["positions"])
        traced = users | {"paths": np.fromiter(paths, object)}
        return take(traced, np.flatnonzero([len(each.gains) for each in paths]))

    def _advance(self, users: int) -> None:
        self._done += users
        self._bar.reach(self._done)


def _provenance(
    scene: Scene, scenario: Scenario, listed: Float[np.ndarray, "n coordinates"] | None
) -> dict[str, object]:
    """Input files stand here by their content: their paths are private, and may change."""
    positions = None if listed is None else fingerprint([listed])
    settings = as_json(scenario) | {"scene": Path(scenario.scene).name, "positions": positions}
    return {
        "command": "export site",
        "settings": settings,
        "scene_hash": scene.fingerprint(),
        "mitsuba_variant": mi.variant(),
        **{tool: importlib.metadata.version(tool) for tool in ("sionna-rt", "mitsuba", "drjit")},
    }
