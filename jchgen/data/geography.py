"""Between latitude and longitude on WGS 84, and the metres east and north of a site's own map."""

import re
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, LazyBlocks

# Positions this near to a map's centre, read as degrees, are degrees.
NEAR_DEGREES = 0.5

Points = Float[np.ndarray, "*points coordinates"]
"""Latitude and longitude, or east and north. A height in metres may follow, and never changes."""


def projection_for(degrees: Float[np.ndarray, "n coordinates"]) -> str:
    """Its centre is rounded, so that the files of one site mostly get the same map."""
    fixed = degrees[np.isfinite(degrees[:, :2]).all(axis=1) & degrees[:, :2].any(axis=1)]
    if not len(fixed):
        raise UserError("No user has a latitude and longitude other than NaN or (0, 0).")
    _require_on_the_globe(fixed)
    latitude, longitude = np.quantile(fixed[:, :2], 0.5, axis=0, method="lower")
    return f"+proj=aeqd +lat_0={latitude:.1f} +lon_0={longitude:.1f} +datum=WGS84 +units=m"


def to_metres(projection: str, degrees: Points) -> Points:
    _require_on_the_globe(degrees)
    east, north = _map(projection)(degrees[..., 1], degrees[..., 0])
    return np.concatenate([np.stack([east, north], axis=-1), degrees[..., 2:]], axis=-1)


def to_degrees(projection: str, metres: Points) -> Points:
    longitude, latitude = _map(projection)(metres[..., 0], metres[..., 1], inverse=True)
    return np.concatenate([np.stack([latitude, longitude], axis=-1), metres[..., 2:]], axis=-1)


def between_maps(old: str, new: str, metres: Points) -> Points:
    return metres if old == new else to_metres(new, to_degrees(old, metres))


def in_metres(projection: str | None, positions: Points) -> Points:
    """Positions that are plainly the map's latitudes and longitudes are projected."""
    if projection is None:
        return positions
    centre = to_degrees(projection, np.zeros(2))
    for order in ((0, 1), (1, 0)):
        degrees = positions[..., (*order, 2)[: positions.shape[-1]]]
        near = (abs((degrees[..., :2] - centre + 180) % 360 - 180) < NEAR_DEGREES).all(axis=-1)
        if near.mean() > 0.5:
            return to_metres(projection, degrees)
    return positions


def on_map(dataset: Dataset[Any], projection: str | None) -> Dataset[Any]:
    """A dataset that has another map, moved to that one."""
    own = getattr(site := dataset.info, "projection", None)
    if not (projection and own) or own == projection:
        return dataset

    moved = partial(between_maps, own, projection)

    def read(number: int) -> Columns:
        block = dataset.blocks[number]
        return block | {"positions": moved(block["positions"])}

    blocks = LazyBlocks([partial(read, number) for number in range(len(dataset.blocks))])
    return replace(
        dataset, info=replace(site.moving_bs(moved), projection=projection), blocks=blocks
    )


def checked_projection(what: str, projection: str) -> str:
    """Other definitions could make PROJ open files."""
    centre = r"\+lat_0=-?([1-8]?\d\.\d|90\.0) \+lon_0=-?\d{1,3}\.\d"
    if not re.fullmatch(rf"\+proj=aeqd {centre} \+datum=WGS84 \+units=m", projection):
        raise UserError(f"{what} is not a map that jchgen made. Leave that key out.")
    return projection


def _require_on_the_globe(degrees: Points) -> None:
    if (abs(degrees[..., :2]) > (90, 360)).any():
        raise UserError("A latitude is past 90° or a longitude past 360°. Check their order.")


@cache
def _map(projection: str) -> Any:
    from pyproj import Proj  # slow to import

    return Proj(checked_projection("The projection", projection))
