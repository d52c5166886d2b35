"""What a model remembers of where its training users stood, and of how strong their channels were.

Local coordinates are metres from the middle of the site. They always have three axes, and fit
float32 even where the user's own coordinates run to millions.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.spatial import KDTree

from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, concatenate, with_height
from jchgen.data.split import SAME_PLACE_M
from jchgen.radio.panels import Site
from jchgen.radio.steering import direct_path, is_dominated

GRID_CELLS = 2**18
SPACING_NEIGHBOUR = 3


class SiteMap(NamedTuple):
    origin: Float[np.ndarray, " 3"]
    """In the user's coordinates."""
    coordinates: Int[np.ndarray, ""]
    """2 or 3, as in the training data."""
    span: Float[np.ndarray, " 3"]
    """The sides of the box around the users; 0 along an axis that they do not spread over."""
    places: Float[np.ndarray, "places 3"]
    spacing: Float[np.ndarray, " places"]
    gain: Float[np.ndarray, " places"]
    """The root mean square of a channel's entries."""
    direct: Bool[np.ndarray, " places"]
    """Whether the direct path dominates. With a wrong BS position or orientation, it never does."""
    nearest: Int[np.ndarray, "x y z"]
    """For each cell of a grid over the box, the place nearest to its centre."""

    @classmethod
    def fit(cls, site: Site, blocks: Iterable[Columns]) -> "SiteMap":
        """Of all users in `blocks`, which are read once. Only one is in memory at a time."""
        users = concatenate(_per_user(site, block) for block in blocks)
        positions = with_height(users["positions"])
        low, high = positions.min(axis=0), positions.max(axis=0)
        origin, span = (low + high) / 2, np.where(high - low > SAME_PLACE_M, high - low, 0)

        places, place = np.unique(positions - origin, axis=0, return_inverse=True)
        power = np.bincount(place, users["power"]) / np.bincount(place)
        tree = KDTree(places)
        spacing = tree.query(places, [min(SPACING_NEIGHBOUR + 1, len(places))])[0][:, 0]
        return cls(
            origin=origin,
            coordinates=np.array(users["positions"].shape[1]),
            span=span,
            places=places,
            spacing=spacing.astype(np.float32),
            gain=np.sqrt(power).astype(np.float32),
            direct=np.bincount(place, users["direct"]) > np.bincount(place) / 2,
            nearest=tree.query(_cell_centres(span))[1].astype(np.int32),
        )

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

    def nearest_place(self, local: Float[Array, "batch 3"]) -> Int[Array, " batch"]:
        cells = np.array([self.nearest.shape])
        share = local / np.maximum(self.span, SAME_PLACE_M)[None] + 0.5
        cell = jnp.clip(share * cells, 0, cells - 1).astype(jnp.int32)
        return jnp.asarray(self.nearest)[*cell.T]


def _per_user(site: Site, samples: Columns) -> Columns:
    positions, channels = samples["positions"], samples["channels"].astype(np.complex128)
    direct = np.zeros(len(channels), bool)
    if site.bs_position is not None:
        path = direct_path(site, with_height(positions) - site.bs_position)
        direct = is_dominated(site, channels, path)
    power = (abs(channels) ** 2).mean(axis=(1, 2))
    # A view would keep the whole record alive.
    return {"positions": positions.copy(), "power": power, "direct": direct}


def _cell_centres(span: Float[np.ndarray, " 3"]) -> Float[np.ndarray, "x y z 3"]:
    """Up to `GRID_CELLS` cells, as near to cubes as the box allows."""
    cells = np.ones(3, int)
    while span.any() and cells.prod() < GRID_CELLS:
        cells[np.argmax(span / cells)] *= 2
    axes = [((np.arange(n) + 0.5) / n - 0.5) * side for n, side in zip(cells, span, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
