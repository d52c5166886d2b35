"""The orders in which tools number a panel's antennas.

An order lists how the index moves, fastest first: `down` or `up` a column, `right` (+y) or `left`
along a row, and `pol` across polarisations.
"""

from typing import Any

import numpy as np
from jaxtyping import Integer, Shaped

from jchgen.base.errors import UserError
from jchgen.radio.panels import Panel, Site

NAMED_ORDERS = {
    "sionna": "down,right,pol",
    "deepmimo": "right,up,pol",
    "quadriga": "pol,up,right",
}
_AXIS_OF_MOVE = {"pol": 0, "right": 1, "left": 1, "down": 2, "up": 2}


def moves(order: str) -> list[str]:
    """All three moves of a named or spelt-out order. `pol` comes last if it is left out."""
    words = NAMED_ORDERS.get(order, order).split(",")
    words += [] if "pol" in words else ["pol"]
    if sorted(_AXIS_OF_MOVE.get(word, -1) for word in words) != [0, 1, 2]:
        raise UserError(
            f"The antenna order {order!r} is none of {', '.join(NAMED_ORDERS)}, nor a list such as "
            "right,down,pol: down or up, right or left, and pol, the fastest first."
        )
    return words


def numbering(panel: Panel, order: str) -> Integer[np.ndarray, " antennas"]:
    """For each antenna in `order`, its index in ours."""
    words = moves(order)
    grid = np.arange(panel.size).reshape(panel.polarisations, panel.columns, panel.rows)
    grid = np.flip(grid, tuple(_AXIS_OF_MOVE[word] for word in words if word in ("up", "left")))
    return grid.transpose([_AXIS_OF_MOVE[word] for word in reversed(words)]).ravel()


def to_order(site: Site, channels: Shaped[Any, "*shape"], order: str) -> Shaped[Any, "*shape"]:
    """From our antenna order. The last axes are ue, bs and, for a wideband site, subcarriers."""
    return _permuted(site, channels, _entries(site, order))


def from_order(site: Site, channels: Shaped[Any, "*shape"], order: str) -> Shaped[Any, "*shape"]:
    """To our antenna order."""
    return _permuted(site, channels, np.argsort(_entries(site, order)))


def _entries(site: Site, order: str) -> Integer[np.ndarray, " entries"]:
    ue, bs = numbering(site.ue_panel, order), numbering(site.bs_panel, order)
    bs = (np.arange(site.bs_count)[:, None] * len(bs) + bs).ravel()
    return (ue[:, None] * len(bs) + bs).ravel()


def _permuted(site: Site, channels: Any, entries: Integer[np.ndarray, " entries"]) -> Any:
    if (np.diff(entries) == 1).all():
        return channels
    subcarriers = channels.shape[-1:] if site.subcarriers_hz else ()
    flat = channels.reshape(-1, len(entries), *subcarriers)
    return flat.take(entries, axis=1).reshape(channels.shape)
