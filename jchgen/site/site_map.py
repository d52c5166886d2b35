"""What a model remembers of where its training users stood, and of how strong their channels were.

Local coordinates are metres from the middle of the site. They always have three axes, and fit
float32 even where the user's own coordinates run to millions.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, concatenate, gain_db, with_height
from jchgen.data.narrowband import mid_band
from jchgen.data.places import SAME_PLACE_M, centres, number_places
from jchgen.radio.panels import Site
from jchgen.radio.steering import direct_path, is_dominated
from jchgen.site.heights import height_weight
from jchgen.site.neighbours import NeighbourSearch

Apart = Callable[[Any], Any]
"""A map's `apart`."""


class SiteMap(NamedTuple):
    origin: Float[np.ndarray, " 3"]
    """In the user's coordinates."""
    coordinates: Int[np.ndarray, ""]
    """2 or 3, as in the training data."""
    span: Float[np.ndarray, " 3"]
    """The sides of the box around the users; 0 along an axis that they do not spread over."""
    places: Float[np.ndarray, "places 3"]
    """The users' distinct positions or stops, in local coordinates."""
    spacing: Float[np.ndarray, " places"]
    """In metres `apart`, to the third nearest."""
    gain: Float[np.ndarray, " places"]
    """The root mean square of a channel's entries."""
    direct: Bool[np.ndarray, " places"]
    """Whether the direct path dominates. With a wrong BS position or orientation, it never does."""
    height_weight: Float[np.ndarray, ""] | None = None
    """The factor on a difference in height, in finding neighbours. None: 1."""

    @classmethod
    def fit(cls, site: Site, blocks: Iterable[Columns]) -> "SiteMap":
        """Of all users in `blocks`, which are read once. Only one is in memory at a time."""
        users = concatenate(_per_user(site, block) for block in blocks)
        positions = with_height(users["positions"])
        low, high = positions.min(axis=0), positions.max(axis=0)
        origin, span = (low + high) / 2, np.where(high - low > SAME_PLACE_M, high - low, 0)

        place = number_places(positions)
        places, order = np.unique(centres(positions - origin, place), axis=0, return_inverse=True)
        place = order[place]
        power = np.bincount(place, users["power"]) / np.bincount(place)
        traits = np.log(power)[:, None], centres(users["slopes"], place)
        weight = height_weight(places, *traits) if span[2] else None
        if weight:
            note(f"A metre in height counts as {weight:g} along the ground.")
        return cls(
            origin=origin,
            coordinates=np.array(users["positions"].shape[1]),
            span=span,
            places=places,
            spacing=NeighbourSearch(places * (1, 1, weight or 1)).spacing().astype(np.float32),
            gain=np.sqrt(power).astype(np.float32),
            direct=np.bincount(place, users["direct"]) > np.bincount(place) / 2,
            height_weight=np.array(weight) if weight else None,
        )

    def apart(self, local: Float[Any, "... 3"]) -> Float[Any, "... 3"]:
        """In coordinates whose distances say how alike two users are."""
        if self.height_weight is None:
            return local
        weights = np.array([1, 1, self.height_weight], np.float32)
        return local * weights.reshape((1,) * (local.ndim - 1) + (3,))

    def anchors(self, local: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"]:
        """Each training user's place, `apart`. The snapshots of a stop have the same."""
        rows = NeighbourSearch(self.places).nearest(local)[1][:, 0]
        return self.apart(self.places[rows].astype(np.float32))

    def to_local(self, positions: Float[np.ndarray | Array, "... coordinates"]) -> np.ndarray:
        """NumPy input is shifted in its own precision, before anything rounds it to float32."""
        given, xp = positions.shape[-1], positions.__array_namespace__()
        if given == 2 and self.span[2]:
            raise UserError("The positions have no z, but the training users differ in height.")
        if given == 3 and self.coordinates == 2:
            raise UserError("The positions have a z, but the training data had none. Give x and y.")
        local = (positions - xp.asarray(self.origin[:given])).astype(np.float32)
        return local if given == 3 else xp.concatenate([local, 0 * local[..., :1]], axis=-1)

    def to_user(
        self, local: Float[np.ndarray | Array, "n 3"]
    ) -> Float[np.ndarray, "n coordinates"]:
        given = int(self.coordinates)
        return np.asarray(local)[:, :given] + self.origin[:given]


def _per_user(site: Site, samples: Columns) -> Columns:
    positions, channels = samples["positions"], samples["channels"]
    direct, one = np.zeros(len(channels), bool), mid_band(site, channels).astype(np.complex128)
    if site.bs_position is not None:
        path = direct_path(site, with_height(positions) - site.bs_position)
        direct = is_dominated(site, one, path)
    power = 10 ** (gain_db(channels) / 10)
    # A view would keep the whole record alive.
    return {
        "positions": positions.copy(),
        "power": power,
        "direct": direct,
        "slopes": _slopes(site, one),
    }


def _slopes(site: Site, channels: Complex[np.ndarray, "n ue bs"]) -> Float[np.ndarray, "n 4"]:
    """A short sign of where the power leaves the BS: how its neighbouring antennas correlate."""
    grid = channels.reshape(len(channels), -1, *site.panels.grid[2:])
    pairs = grid[:, :, 1:] * grid[:, :, :-1].conj(), grid[..., 1:] * grid[..., :-1].conj()
    power = np.sum(abs(channels) ** 2, axis=(1, 2)) + 1e-300
    return np.column_stack([x.sum(axis=(1, 2, 3)) / power for x in pairs]).astype("c8").view("f4")
