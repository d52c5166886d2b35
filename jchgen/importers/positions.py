"""Users' positions from an array of any file, or packed in beside their channels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError
from jchgen.base.settings import Vector
from jchgen.data.arrays import Arrays, listing
from jchgen.data.geography import projection_for, to_metres
from jchgen.data.readers.stored_array import StoredArray
from jchgen.importers.degrees import LATITUDES, LONGITUDES, fit_degrees, look_like_degrees
from jchgen.importers.formats import Format
from jchgen.importers.named_array import NamedArray
from jchgen.radio.panels import Site

POSITION_NAMES = ("positions", "rx_pos", "rx_positions", "rx_position")
HEIGHT_NAMES = ("altitude", "alt", "height", "elevation")
FARTHEST_BS_M = 2e5


@dataclass(frozen=True)
class Positions:
    name: str
    count: int
    read: Callable[[range], Float[np.ndarray, "users coordinates"]]
    """The values are not checked yet."""
    slabs: list[range]
    """All users, in parts that are small enough to read."""
    in_metres: bool = False
    """Whether the file says so itself."""
    in_degrees: bool = False
    """Whether its names say that they are latitude and longitude, in that order."""
    projection: str | None = None
    """The map of its metres, in a file of ours."""
    arrays: tuple[str, ...] = ()
    """Those that it is made of, if they are several."""

    def whole(self) -> Float[np.ndarray, "n coordinates"]:
        return np.concatenate([self.read(users) for users in self.slabs])

    def seem_degrees(self, bs_position: Vector | None = None) -> bool:
        if self.in_metres or (first := self.read(self.slabs[0])).dtype.kind != "f":
            return False
        # The first slab settles it for most files, and packed positions are slow to read.
        return fit_degrees(first) and look_like_degrees(self.whole(), bs_position)


def find_positions(where: str, arrays: Arrays, variable: str | None) -> StoredArray | None:
    if variable is not None:
        if variable not in arrays:
            raise UserError(f"{where} has no array {variable!r}. It has: {listing(arrays)}.")
        return arrays[variable]
    return next((arrays[name] for name in POSITION_NAMES if name in arrays), None)


def named_degrees(where: str, arrays: Arrays) -> Positions | None:
    """From arrays such as `lat`, `lon` and perhaps `alt`."""
    by_name = {name.lower(): array for name, array in arrays.items()}
    found = [
        [by_name[x] for x in names if x in by_name]
        for names in (LATITUDES, LONGITUDES, HEIGHT_NAMES)
    ]
    if not (found[0] and found[1]):
        return None
    columns = [each[0].whole().ravel() for each in found if each]
    if (
        max(map(len, found)) > 1
        or len({len(x) for x in columns}) > 1
        or any(x.dtype.kind not in "fiu" for x in columns)
    ):
        names = ", ".join(x.name for each in found for x in each)
        raise UserError(
            f"{where}: {names} must be one latitude, one longitude and perhaps one height for "
            "each user."
        )
    table = StoredArray.of(found[0][0].file, "positions", np.column_stack(columns))
    return replace(from_array(table), in_degrees=True, arrays=tuple(str(x[0]) for x in found if x))


def on_a_map(positions: Positions, site: Site, order: str | None) -> tuple[Positions, Site]:
    """Positions in degrees as metres, and the site with their map. `order` is that of --degrees."""
    if not (positions.in_degrees or order):
        return positions, replace(site, projection=site.projection or positions.projection)

    def latitude_first(values: np.ndarray, swapped: bool) -> np.ndarray:
        return values[..., (1, 0, 2)[: values.shape[-1]]] if swapped else values

    swapped = order == "lon,lat" and not positions.in_degrees
    degrees = latitude_first(positions.whole(), swapped)
    metres = to_metres(projection := projection_for(degrees), degrees.astype(float))
    metres[~np.isfinite(metres)] = np.nan
    site = site.moving_bs(lambda x: to_metres(projection, latitude_first(x, order == "lon,lat")))
    for each in site.each_bs():
        if each.bs_position and np.hypot(*each.bs_position[:2]) > FARTHEST_BS_M:
            raise UserError(
                f"The users are in latitude and longitude, so the BS's position must be too, "
                f"as {order or 'lat,lon'},height. Read so, it is over "
                f"{FARTHEST_BS_M / 1e3:.0f} km from them."
            )
    moved = replace(positions, read=lambda users: metres[users.start : users.stop], in_metres=True)
    return moved, replace(site, projection=projection)


def from_array(array: StoredArray, in_columns: bool = False) -> Positions:
    """[N, 2 or 3] or its transpose. `in_columns` decides where both fit."""
    fitting = [axis for axis, n in enumerate(array.shape) if n in (2, 3)]
    if len(array.shape) != 2 or not fitting or 0 in array.shape:
        raise UserError(f"{array} has shape {array.shape}; expected [N, 2] or [N, 3], N ≥ 1.")
    in_rows = fitting[0 if in_columns else -1] == 1
    table = NamedArray(
        (array.usable(),), ("user", "coordinate") if in_rows else ("coordinate", "user")
    )
    return Positions(
        str(array), table.size("user"), lambda at: _real(table.read(at, "coordinate")), table.slabs
    )


def from_packed(signal: NamedArray, layout: Format) -> Positions:
    """The site paper repeats a user's position beside every one of its coefficients."""
    if signal.size("packed") not in (3, 4) or layout.packed_channel is None:
        raise UserError(f"{signal} has shape {signal.shape}; its last axis must be h, x, y and z.")
    first = signal.picking(**dict.fromkeys({*signal.axes} - {"user", "packed"}, 0))
    channel = layout.packed_channel
    return Positions(
        f"{signal}'s positions",
        signal.size("user"),
        lambda users: _real(np.delete(first.read(users, "packed"), channel, axis=1)),
        signal.slabs,
    )


def _real(values: np.ndarray) -> np.ndarray:
    return values.real if values.dtype.kind == "c" and not values.imag.any() else values
