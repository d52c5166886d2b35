"""Users' positions from an array of any file, or packed in beside their channels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError
from jchgen.base.settings import Vector
from jchgen.data.arrays import Arrays, listing
from jchgen.data.readers.stored_array import StoredArray
from jchgen.importers.degrees import fit_degrees, look_like_degrees
from jchgen.importers.formats import Format
from jchgen.importers.named_array import NamedArray

POSITION_NAMES = ("positions", "rx_pos", "rx_positions", "rx_position")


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
