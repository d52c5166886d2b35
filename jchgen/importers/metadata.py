"""What all rows of a file share, from its small arrays and from the flags."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError
from jchgen.base.settings import flag
from jchgen.data.arrays import Arrays
from jchgen.data.dataset import Timing, as_times
from jchgen.data.geography import checked_projection
from jchgen.data.npz import ORDER_KEY, USER_ORDER_KEY
from jchgen.data.readers.stored_array import StoredArray
from jchgen.importers import questions
from jchgen.importers.flags import SEVERAL, FileFlags
from jchgen.importers.formats import FORMATS, Format
from jchgen.importers.named_array import NamedArray
from jchgen.radio.antenna_order import NAMED_ORDERS, moves, numbering
from jchgen.radio.panels import MAX_ANTENNAS, OUR_ORDER, Panel, Site, Station
from jchgen.radio.subcarriers import Subcarriers, as_subcarriers, even_grid

# Below this, the numbers are indices, kHz or MHz. 5G's closest, for random access, is 1,250 Hz.
CLOSEST_SUBCARRIERS_HZ = 500
LOWEST_CARRIER_HZ = 300e6


class Metadata:
    def __init__(self, arrays: Arrays, layout: Format, flags: FileFlags) -> None:
        self._arrays, self._layout, self._flags = arrays, layout, flags
        self.used: set[str] = set()
        """The names of the arrays that were looked up."""

    def array(self, key: str) -> StoredArray | None:
        name = key if key in self._arrays else self._layout.keys.get(key, key)
        self.used.add(name)
        return self._arrays.get(name)

    def timing(self, signal: NamedArray) -> Timing:
        (past,) = self._numbers("past", 1, "a number of frames", whole=True) or (None,)
        return Timing(
            self._positive("frame_period_s"),
            self._link_panel(signal),
            self.subcarriers_hz(signal),
            self._truth("recorded"),
            past,
        )

    def times_s(self, signal: NamedArray) -> Float[np.ndarray, "users frames"] | None:
        if (array := self.array("times_s")) is None:
            return None
        return as_times(str(array), array.whole(), signal.size("user"), signal.size("frame"))

    @property
    def has_subcarriers(self) -> bool:
        """Whether the flags or the file give their offsets."""
        keys = "subcarriers_hz", self._layout.keys.get("subcarriers_hz")
        flags = self._flags.subcarriers_hz, self._flags.subcarrier_spacing_hz
        return any(flags) or any(key in self._arrays for key in keys)

    def subcarriers_hz(self, signal: NamedArray, any_order: bool = False) -> Subcarriers | None:
        """Their offsets from the carrier in the file's order, which ascends unless `any_order`."""
        flags, array, count = self._flags, self.array("subcarriers_hz"), signal.size("subcarrier")
        if flags.subcarrier_spacing_hz and flags.subcarriers_hz:
            raise UserError("Give either --subcarrier-spacing-hz or --subcarriers-hz.")
        if flags.subcarrier_spacing_hz:
            what = f"{signal}, at --subcarrier-spacing-hz {flags.subcarrier_spacing_hz:g},"
            offsets = np.array(even_grid(count, flags.subcarrier_spacing_hz))
            offsets -= offsets[0] * self._layout.begins_at_carrier
        elif flags.subcarriers_hz:
            what, offsets = "--subcarriers-hz", np.array(flags.subcarriers_hz)
        elif array is not None:
            what, offsets = str(array), np.atleast_1d(array.whole().squeeze())
        else:
            return None
        ascending = np.array(as_subcarriers(what, np.sort(offsets) if any_order else offsets))
        if len(ascending) != count:
            raise UserError(
                f"{what} has {len(ascending):,} values, and {signal} has {count:,} subcarriers in "
                f"its shape {signal.parts[0].shape}, read as {' '.join(signal.axes)}. If its axes "
                "are in another order, name them with --axes."
            )
        if not flags.as_given:
            _require_offsets_in_hz(what, ascending, self._positive("carrier_hz"))
        return tuple(map(float, offsets))

    def panel(self, side: str) -> Panel | None:
        sides = self._numbers(f"{side}_panel", 2, "(rows, columns)", whole=True)
        spacing = self._numbers(f"{side}_spacing", 2, "2 positive numbers", positive=True)
        if sides is None:
            return None
        return Panel(*sides, self._polarisations(side), spacing or Panel.spacing)  # type: ignore[call-arg]

    def site(self, signal: NamedArray) -> tuple[Site, str]:
        """The site, and the order of the file's own antennas."""
        flags, users = self._flags, self._order(USER_ORDER_KEY)
        # Files of jchgen 0.4 leave out an order that is ours, but name the user's.
        stated = self._order(ORDER_KEY) or (OUR_ORDER if users else None)
        # The names of arrays suggest a tool. Only a flag or a key is taken for its word.
        trusted = flags.format or self._layout is FORMATS["jchgen"]
        order = stated or flags.antenna_order or (self._layout.antenna_order if trusted else None)
        moves(order or OUR_ORDER)
        panels = [self._settled_panel(signal, side, order) for side in ("bs", "ue")]
        order = order or OUR_ORDER
        asked = flags.antenna_order or order
        if any((numbering(x, asked) != numbering(x, order)).any() for x in panels):
            raise UserError(
                f"--antenna-order {asked}: {signal} says that it is in the order {order}. Drop the "
                "flag. To get channels in another order, give --out-order."
            )
        user_order = flags.antenna_order or users or order
        site = Site(panels[0], panels[1], antenna_order=user_order, projection=self.projection)
        if self.bs_count > 1:
            site = replace(site, stations=(Station(),) * self.bs_count)
        return self.completing(site), order

    @property
    def bs_count(self) -> int:
        return (self._numbers("bs_count", 1, "a number of panels", whole=True) or (1,))[0]

    @property
    def projection(self) -> str | None:
        """Only the text that jchgen writes under that name."""
        if (array := self._arrays.get("projection")) is None or array.dtype.kind != "U":
            return None
        if not (text := "".join(array.whole().ravel()[:200])).startswith("+proj=aeqd"):
            return None
        self.used |= {"projection", "latitude", "longitude"}
        return checked_projection(str(array), text)

    def completing(self, site: Site) -> Site:
        """`site`, with what is said here of its BS and carrier."""
        site = replace(site, carrier_hz=self._positive("carrier_hz") or site.carrier_hz)
        positions, turns = (self._vectors(key, site.bs_count) for key in SEVERAL)
        stations = [
            Station(position or old.bs_position, turn or old.bs_orientation_deg)
            for position, turn, old in zip(positions, turns, site.each_bs(), strict=True)
        ]
        if site.stations:
            return replace(site, stations=tuple(stations))
        return replace(
            site, bs_position=stations[0].position, bs_orientation_deg=stations[0].orientation_deg
        )

    def _vectors(self, key: str, count: int) -> list[Any]:
        """One for each BS, or as many Nones."""
        expected = "3 finite numbers" + f" for each of {count} BSs" * (count > 1)
        values = getattr(self._flags, SEVERAL[key]) or self._numbers(key, 3 * count, expected)
        if values is None:
            return [None] * count
        if len(values) != 3 * count:
            raise UserError(f"Give {flag(SEVERAL[key])} {expected}, and --bs-count if need be.")
        if count > 1 and (array := self.array(key)) and array.shape[-1] != 3:
            raise UserError(f"{array} has shape {array.shape}; expected a row for each BS.")
        return [tuple(values[at : at + 3]) for at in range(0, 3 * count, 3)]

    def _link_panel(self, signal: NamedArray) -> Panel | None:
        """None also for a UE with several antennas, as the sequences then span several panels."""
        if self.panel("bs") is None:
            if self._flags.bs_polarisations or self._flags.bs_spacing:
                raise UserError("--bs-polarisations and --bs-spacing need --bs-panel.")
            return None
        panel = self._settled_panel(signal, "bs", OUR_ORDER)
        order = self._order(ORDER_KEY) or self._layout.antenna_order or OUR_ORDER
        if (numbering(panel, order) != numbering(panel, OUR_ORDER)).any():
            raise UserError(
                f"{signal} has its antennas in the order {order}, and the panel of sequences must "
                f"be in the order {OUR_ORDER}. Reorder them, or leave out the panel."
            )
        return panel if signal.size("ue") == 1 else None

    def _settled_panel(self, signal: NamedArray, side: str, order: str | None) -> Panel:
        count, polarisations = self.bs_count if side == "bs" else 1, self._polarisations(side)
        antennas, uneven = divmod(signal.size(side), count)
        if uneven:
            raise UserError(
                f"{signal} has {signal.size(side)} BS antennas, no multiple of bs_count {count}."
            )
        if antennas > MAX_ANTENNAS or antennas % polarisations:
            raise UserError(
                f"{signal} has {antennas:,} {side.upper()} antennas, which is past the limit of "
                f"{MAX_ANTENNAS:,} or odd for two polarisations. Check --axes."
            )
        panel = self.panel(side) or (Panel(1, 1, antennas) if antennas == polarisations else None)
        if panel is not None and panel.size != antennas:
            dual = f"--{side}-polarisations 2, " if 2 * panel.size == antennas else ""
            dual += f"--bs-count {antennas // panel.size}, " * (
                side == "bs" and not antennas % panel.size
            )
            wide = " If the last axis is subcarriers, give --subcarrier-spacing-hz."
            wide *= "draw" in signal.axes and "subcarrier" not in signal.axes
            raise UserError(
                f"{signal} has shape {signal.parts[0].shape}, with the axes {' '.join(signal.axes)}"
                f": {antennas} {side.upper()} antennas, where {side}_panel {panel} has "
                f"{panel.size}. Put it right with {dual}--{side}-panel or --axes.{wide}"
            )
        if panel is None or (order is None and not questions.orders_agree(panel)):
            if count > 1:
                raise UserError(
                    f"For several BSs, give one's --bs-panel and the --antenna-order of {signal}."
                )
            orders = [order] if order else [self._layout.antenna_order or OUR_ORDER, *NAMED_ORDERS]
            rank = not self._layout.in_beamspace
            raise questions.panel_question(signal, side, panel, polarisations, orders, rank)
        return panel

    def _polarisations(self, side: str) -> int:
        (count,) = self._numbers(key := f"{side}_polarisations", 1, "1 or 2", whole=True) or (1,)
        if count > 2:
            raise UserError(f"{self._arrays[key]} must be 1 or 2.")
        return count

    def _truth(self, key: str) -> bool | None:
        if (array := self.array(key)) is None:
            return None
        if array.dtype.kind not in "bfiu" or np.prod(array.shape) != 1:
            raise UserError(f"{array} must be true or false.")
        return bool(array.whole().item())

    def _positive(self, key: str) -> Any:
        return (self._numbers(key, 1, "one positive number", positive=True) or (None,))[0]

    def _numbers(
        self, key: str, count: int, expected: str, positive: bool = False, whole: bool = False
    ) -> Any:
        array = self.array(key)
        if (given := getattr(self._flags, key, None)) is not None:
            return given if count > 1 else (given,)
        if array is None:
            return None
        if array.dtype.kind in "fiu" and np.prod(array.shape) == count:
            values = array.whole().ravel().astype(float)
            in_range = np.isfinite(values) & ((values > 0) | (not (positive or whole)))
            if in_range.all() and not (whole and (values % 1).any()):
                return tuple(map(int if whole else float, values))
        raise UserError(f"{array} must be {expected}.")

    def _order(self, key: str) -> str | None:
        if (array := self.array(key)) is None:
            return None
        try:
            moves(order := "".join(array.whole().ravel()[:100].astype(str)))
        except ValueError as error:
            raise UserError(f"{array} must name an antenna order. {error}") from None
        return order


def _require_offsets_in_hz(
    what: str, ascending: Float[np.ndarray, " subcarriers"], carrier_hz: float | None
) -> None:
    remedy = (
        "Give offsets from the carrier in Hz, or --subcarrier-spacing-hz in Hz. If they are right, "
        "add --as-given."
    )
    if len(ascending) > 1 and (spacing := np.median(np.diff(ascending))) < CLOSEST_SUBCARRIERS_HZ:
        raise UserError(f"{what} has subcarriers only {spacing:g} Hz apart. {remedy}")
    if ascending[0] > (carrier_hz / 2 if carrier_hz else LOWEST_CARRIER_HZ):
        raise UserError(f"{what} begins at {ascending[0]:g} Hz, like a carrier. {remedy}")
