"""What a user can say of a file that does not say it itself. Every command takes the same flags."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le, MaxLen

from jchgen.base.settings import Count, Finite, Natural, Positive, Vector, checked, require_known
from jchgen.importers.formats import FORMATS
from jchgen.radio.subcarriers import Subcarriers

Axis = Literal["user", "ue", "bs", "subcarrier", "transmitter", "time", "frame", "draw", "complex"]
FormatName: Any = Literal[tuple(FORMATS)]
Polarisations = Annotated[int, Ge(1), Le(2)]
SEVERAL = {"bs_position": "bs_positions", "bs_orientation_deg": "bs_orientations_deg"}


@dataclass(frozen=True)
class SequenceFlags:
    format: FormatName | None = None
    """The tool that made the file. It sets the axes and, for Sionna, DeepMIMO and QuaDRiGa, the
    antenna order. None: the axes follow from the names of the file's arrays."""
    variable: Annotated[tuple[str, ...], MaxLen(2)] = ()
    """The array of channels; or two, for the real and imaginary parts."""
    axes: tuple[Axis, ...] = ()
    """That array's axes, in order. `frame` makes the data CSI sequences; `complex` is a real and
    an imaginary part. Axes of one name merge, the last being fastest."""
    transmitter: Natural | None = None
    """Which transmitter to read, from 0, if the file has several."""
    frame_period_s: Positive | None = None
    """For sequences, the time between frames in seconds."""
    subcarrier_spacing_hz: Positive | None = None
    """Between evenly spaced subcarriers. They are centred on the carrier, or begin there for
    DeepMIMO and QuaDRiGa."""
    subcarriers_hz: Subcarriers | None = None
    """Or each subcarrier's offset from the carrier, in the file's order."""
    bs_panel: tuple[Count, Count] | None = None
    """Rows and columns of BS antennas."""
    bs_polarisations: Polarisations | None = None
    """Antennas at each place of the BS panel. None: 1, unless the file says."""
    bs_spacing: tuple[Positive, Positive] | None = None
    """Between BS rows and between columns, in wavelengths. None: 0.5, unless the file says."""
    as_given: bool = False
    """Take the axes, panels and metres as given, even where the values seem to contradict them."""


@dataclass(frozen=True)
class FileFlags(SequenceFlags):
    subcarrier: Natural | None = None
    """Read only this subcarrier of a site, from 0, as narrowband channels."""
    time: Natural | None = None
    """Which time step to read, from 0, if a site's file has several."""
    positions: Path | None = None
    """The users' positions in metres, if they are in a table or file of their own."""
    positions_variable: str | None = None
    """The array of positions, [N, 2 or 3] or its transpose; or a table's columns, as in a,b,c."""
    nlos: Path | None = None
    """A second file of the same layout, of users without line of sight. The first has the rest."""
    ue_panel: tuple[Count, Count] | None = None
    """Rows and columns of UE antennas."""
    ue_polarisations: Polarisations | None = None
    """As --bs-polarisations, for the UE."""
    ue_spacing: tuple[Positive, Positive] | None = None
    """As --bs-spacing, for the UE."""
    antenna_order: str | None = None
    """How the file numbers antennas: sionna, deepmimo, quadriga, or the index's moves, fastest
    first, such as right,down,pol."""
    bs_position: Vector | None = None
    """The BS panel's centre: x, y, z in metres."""
    bs_orientation_deg: Vector | None = None
    """Its yaw, pitch (positive tilts down) and roll in degrees. None: it faces +x."""
    bs_count: Annotated[int, Ge(1), Le(64)] | None = None
    """Equal panels that stand apart, side by side on the BS's axis or along the transmitters'."""
    bs_positions: tuple[Finite, ...] | None = None
    """With --bs-count, the three numbers of --bs-position for each in turn."""
    bs_orientations_deg: tuple[Finite, ...] | None = None
    """Likewise, those of --bs-orientation-deg."""
    degrees: Literal["lat,lon", "lon,lat"] | None = None
    """The positions, the BS's too, are latitude and longitude in this order, and then a height."""
    carrier_hz: Positive | None = None
    """Carrier frequency in Hz."""

    @property
    def given(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "FileFlags":
        """From Python, where a name may stand for a list of names."""
        require_known(cls, keywords)
        names: dict[str, Any] = {
            k: v.split() for k in ("variable", "axes") if isinstance(v := keywords.get(k), str)
        }
        if (offsets := keywords.get("subcarriers_hz")) is not None:
            names["subcarriers_hz"] = np.ravel(offsets).tolist()
        for one, several in SEVERAL.items():
            if np.ndim(keywords.get(one, ())) == 2:
                names |= {one: None, several: np.ravel(keywords[one]).tolist()}
        return checked(cls(**keywords | names))
