"""What to ray-trace, and the site paper's three scenarios."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from annotated_types import Ge, Le

from jchgen.base.settings import Count, Natural, Positive, Vector
from jchgen.radio.panels import Panel, Site
from jchgen.radio.subcarriers import SubcarrierCount, grid_of_flags

Side = Annotated[int, Ge(1), Le(256)]


@dataclass(frozen=True)
class Scenario:
    scene: str = "munich"
    """One of Sionna's scenes (munich, etoile, florence, san_francisco, ...) or a Mitsuba XML."""
    bs_position: Vector = (55.0, 10.0, 25.0)
    """The BS panel's centre: x, y, z in metres."""
    bs_orientation_deg: Vector = (0.0, 0.0, 0.0)
    """Yaw, pitch (positive tilts down) and roll in degrees. Unrotated, the panel faces +x."""
    bs_panel: tuple[Side, Side] = (4, 8)
    """Rows and columns of BS antennas."""
    ue_panel: tuple[Side, Side] = (2, 2)
    """Rows and columns of UE antennas."""
    carrier_hz: Positive = 3.5e9
    """Carrier frequency in Hz."""
    subcarriers: SubcarrierCount | None = None
    """Subcarriers, centred on the carrier. None: narrowband channels, without that axis."""
    subcarrier_spacing_hz: Positive | None = None
    """Between them, in Hz."""
    count: Count = 10_000
    """Users to draw in a disc around the BS."""
    radius: Positive = 100.0
    """The disc's radius in metres."""
    height: Positive = 1.5
    """Users' height above the ground in metres, unless --positions gives z."""
    visibility: Literal["any", "los", "nlos", "mixed"] = "any"
    """Keep all users, those with line of sight, those without, or half of each."""
    indoor: bool = False
    """Allow the BS and the disc's users to be under a roof."""
    rays: Annotated[int, Ge(1), Le(20_000_000)] = 1_000_000
    """Rays shot from the BS to find paths."""
    depth: Annotated[int, Ge(0), Le(10)] = 3
    """Most interactions along a path."""
    diffraction: bool = True
    """Trace diffraction around wedges."""
    refraction: bool = False
    """Trace paths through walls."""
    seed: Natural = 0
    """Seed of the users' positions and of the rays."""

    @property
    def site(self) -> Site:
        panels = Panel(*self.bs_panel), Panel(*self.ue_panel)
        grid = grid_of_flags(self.subcarriers, self.subcarrier_spacing_hz)
        site = Site(*panels, self.bs_position, self.bs_orientation_deg, self.carrier_hz)
        return replace(site, subcarriers_hz=grid)


# The paper's London scene is not part of Sionna, so its settings are applied to Munich.
_PAPER = Scenario(rays=5_000_000, visibility="los")
PRESETS = {
    "28ghz_los": replace(_PAPER, carrier_hz=28e9, bs_position=(-10.0, 45.0, 8.5)),
    "3p5ghz_los": _PAPER,
    "3p5ghz_mixed": replace(_PAPER, visibility="mixed"),
}
