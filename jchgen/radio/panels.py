"""Antenna panels, and the site that they serve."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jchgen.base.settings import Count, Positive, Vector

SPACING_WAVELENGTHS = 0.5


@dataclass(frozen=True)
class Panel:
    """A planar array in the y-z plane, facing +x. Antenna = row + rows × column, top row first."""

    rows: Count
    columns: Count

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def offsets(self) -> Float[np.ndarray, "antennas 3"]:
        """Each antenna's place relative to the panel's centre, in wavelengths."""
        column, row = np.divmod(np.arange(self.size), self.rows)
        y, z = column - (self.columns - 1) / 2, (self.rows - 1) / 2 - row
        return SPACING_WAVELENGTHS * np.stack([np.zeros(self.size), y, z], axis=-1)


@dataclass(frozen=True)
class Site:
    """What all channels of a dataset share. UE panels are not rotated."""

    bs_panel: Panel
    ue_panel: Panel
    bs_position: Vector | None = None
    bs_orientation_deg: Vector = (0.0, 0.0, 0.0)
    """Yaw about z, pitch about y (positive tilts down) and roll about x: TR 38.901, eq. 7.1-4."""
    carrier_hz: Positive | None = None

    @property
    def channel_shape(self) -> tuple[int, int]:
        return self.ue_panel.size, self.bs_panel.size

    def bs_offsets(self) -> Float[np.ndarray, "antennas 3"]:
        """The BS antennas' places in the scene's axes, in wavelengths."""
        from scipy.spatial.transform import Rotation  # slow to import, and `--help` needs Site

        rotation = Rotation.from_euler("ZYX", self.bs_orientation_deg, degrees=True)
        return rotation.apply(self.bs_panel.offsets())
