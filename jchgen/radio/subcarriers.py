"""Grids of subcarriers: offsets from the carrier in Hz, ascending, and not always even."""

from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, Len

from jchgen.base.errors import UserError
from jchgen.base.settings import Finite

MAX_SUBCARRIERS = 4096

SubcarrierCount = Annotated[int, Ge(1), Le(MAX_SUBCARRIERS)]
Subcarriers = Annotated[tuple[Finite, ...], Len(1, MAX_SUBCARRIERS)]


def as_subcarriers(what: str, values: Any) -> Subcarriers:
    """Checked offsets in Hz, from a list, a row or a column."""
    values = np.asarray(values)
    if values.dtype.kind not in "fiu" or values.squeeze().ndim > 1:
        raise UserError(
            f"{what} must be a list of offsets from the carrier in Hz, and is {values.dtype} of "
            f"shape {values.shape}."
        )
    offsets = values.ravel().astype(float)
    if not 1 <= len(offsets) <= MAX_SUBCARRIERS:
        raise UserError(f"{what} has {len(offsets):,} subcarriers; give 1 to {MAX_SUBCARRIERS:,}.")
    if not (np.isfinite(offsets).all() and (np.diff(offsets) > 0).all()):
        raise UserError(
            f"{what} must be finite and ascend, with no subcarrier twice. Sort the subcarriers, as "
            "fftshift does."
        )
    return tuple(offsets.tolist())


def even_grid(count: int, spacing_hz: float) -> Subcarriers:
    """Centred as in Sionna: the subcarrier `count // 2` is at the carrier."""
    return tuple(((np.arange(count) - count // 2) * float(spacing_hz)).tolist())


def describe_grid(subcarriers_hz: Subcarriers) -> str:
    low, high, count = subcarriers_hz[0] / 1e6, subcarriers_hz[-1] / 1e6, len(subcarriers_hz)
    if count == 1:
        return f"1 subcarrier at {low:+g} MHz"
    return f"{count:,} subcarriers from {low:+g} to {high:+g} MHz"


def grid_of_flags(subcarriers: int | None, spacing_hz: float | None) -> Subcarriers | None:
    if subcarriers is None and spacing_hz is None:
        return None
    if subcarriers is None or spacing_hz is None:
        raise UserError("Give --subcarriers and --subcarrier-spacing-hz together.")
    return even_grid(subcarriers, spacing_hz)
