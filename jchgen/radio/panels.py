"""Antenna panels, and the site that they serve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jchgen.base.settings import Count, Positive, Vector
from jchgen.radio.subcarriers import Subcarriers

MAX_ANTENNAS = 4096
OUR_ORDER = "sionna"


@dataclass(frozen=True)
class Panel:
    """A planar array in the y-z plane, facing +x.

    Antenna = row + rows × (column + columns × polarisation), top row first.
    """

    rows: Count
    columns: Count
    polarisations: Count = 1
    spacing: tuple[Positive, Positive] = (0.5, 0.5)
    """Between rows and between columns, in wavelengths."""

    def __str__(self) -> str:
        dual = ", dual-polarised" if self.polarisations > 1 else ""
        spaced = f", spaced {self.spacing}" if self.spacing != Panel.spacing else ""
        return f"{self.rows}×{self.columns}{dual}{spaced}"

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.polarisations

    def offsets(self) -> Float[np.ndarray, "antennas 3"]:
        """Each antenna's place relative to the panel's centre, in wavelengths."""
        column, row = np.divmod(np.arange(self.size) % (self.rows * self.columns), self.rows)
        y, z = column - (self.columns - 1) / 2, (self.rows - 1) / 2 - row
        return np.stack([np.zeros(self.size), y * self.spacing[1], z * self.spacing[0]], axis=-1)


class Panels(NamedTuple):
    """The two ends of a link, in the order of a channel's axes."""

    ue: Panel
    bs: Panel

    @property
    def grid(self) -> tuple[int, int, int, int]:
        return self.ue.columns, self.ue.rows, self.bs.columns, self.bs.rows


@dataclass(frozen=True)
class Station:
    """One of several equal panels that stand apart."""

    position: Vector | None = None
    orientation_deg: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Site:
    """What all channels of a dataset share. UE panels are not rotated."""

    bs_panel: Panel
    ue_panel: Panel
    bs_position: Vector | None = None
    bs_orientation_deg: Vector = (0.0, 0.0, 0.0)
    """Yaw about z, pitch about y (positive tilts down) and roll about x: TR 38.901, eq. 7.1-4."""
    carrier_hz: Positive | None = None
    antenna_order: str = OUR_ORDER
    """The user's, which outputs return to. Within jchgen, channels are always in ours."""
    subcarriers_hz: Subcarriers | None = None
    """Offsets from the carrier, along a channel's last axis. None: it has no such axis."""
    stations: tuple[Station, ...] | None = None
    """Several BSs, in place of `bs_position` and its orientation. Their antennas follow in turn."""
    projection: str | None = None
    """The map whose metres the positions are, if they came as latitude and longitude."""

    @property
    def bs_count(self) -> int:
        return len(self.stations or [None])

    @property
    def panels(self) -> Panels:
        """Each further BS counts as more polarisations: a path has a gain for each."""
        groups = self.bs_count * self.bs_panel.polarisations
        return Panels(self.ue_panel, replace(self.bs_panel, polarisations=groups))

    def each_bs(self) -> list["Site"]:
        """Each BS as a site of its own."""
        return [
            replace(
                self, stations=None, bs_position=x.position, bs_orientation_deg=x.orientation_deg
            )
            for x in self.stations or [Station(self.bs_position, self.bs_orientation_deg)]
        ]

    def moving_bs(self, move: Callable[[np.ndarray], np.ndarray]) -> "Site":
        def moved(position: Any) -> Any:
            return position and tuple(move(np.array(position)).tolist())

        stations = tuple(replace(x, position=moved(x.position)) for x in self.stations or ())
        return replace(self, bs_position=moved(self.bs_position), stations=stations or None)

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """UE antennas, BS antennas and, for a wideband site, subcarriers."""
        subcarriers = () if self.subcarriers_hz is None else (len(self.subcarriers_hz),)
        return self.ue_panel.size, self.panels.bs.size, *subcarriers

    @property
    def narrowband(self) -> "Site":
        """The site of any one of its subcarriers."""
        return replace(self, subcarriers_hz=None)

    @property
    def by_polarisation(self) -> tuple[int, int, int, int]:
        """A subcarrier's shape with each panel's axis split into polarisations and places."""
        ue, bs = self.panels
        return ue.polarisations, ue.rows * ue.columns, bs.polarisations, bs.rows * bs.columns

    def in_bs_axes(self, vectors: Float[Any, "*batch 3"]) -> Float[Any, "*batch 3"]:
        """From the scene's axes to those of the BS's panel, which faces its own +x."""
        from scipy.spatial.transform import Rotation  # slow to import, and `--help` needs Site

        rotation = Rotation.from_euler("ZYX", self.bs_orientation_deg, degrees=True).as_matrix()
        # Not a matrix product, which a GPU would round to TF32.
        return sum(vectors[..., axis, None] * rotation[axis] for axis in range(3))
