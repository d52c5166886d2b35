"""The link whose CSI sequences are simulated. The defaults are the prediction paper's."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le
from jaxtyping import Float

from jchgen.base.errors import UserError
from jchgen.base.settings import Count, NonNegative, Positive
from jchgen.data.dataset import Timing
from jchgen.radio.panels import Panel, Panels

KMH = 1 / 3.6
Size = Annotated[int, Ge(1), Le(4096)]


@dataclass(frozen=True)
class Link:
    """A downlink from a half-wavelength linear array along y to one moving antenna."""

    antennas: Size = 16
    """BS antennas."""
    subcarriers: Size = 16
    """Subcarriers in a frame, evenly spread over the band."""
    band_subcarriers: Count = 300
    """Subcarriers in the whole band."""
    subcarrier_spacing_hz: Positive = 30e3
    """Their spacing in Hz."""
    carrier_hz: Positive = 28e9
    """Carrier frequency in Hz."""
    frame_period_s: Positive = 33.3e-6
    """Time between frames in seconds."""
    speed_kmh: tuple[NonNegative, NonNegative] = (30.0, 120.0)
    """Range of the user's speed in km/h."""
    delay_spread_ns: tuple[Positive, Positive] = (50.0, 400.0)
    """Range of CDL's RMS delay spread in nanoseconds."""

    @property
    def panels(self) -> Panels:
        return Panels(Panel(1, 1), Panel(1, self.antennas))

    def timing(self) -> Timing:
        return Timing(self.frame_period_s, self.panels.bs, tuple(self.frequencies().tolist()))

    def times(self, frames: int) -> Float[np.ndarray, " frames"]:
        """In seconds."""
        return np.arange(frames) * self.frame_period_s

    def frequencies(self) -> Float[np.ndarray, " subcarriers"]:
        """In Hz, relative to the carrier."""
        if self.subcarriers > self.band_subcarriers:
            raise UserError(f"{self.subcarriers} subcarriers need a larger band-subcarriers.")
        chosen = np.linspace(0, self.band_subcarriers - 1, self.subcarriers).round()
        return (chosen - self.band_subcarriers // 2) * self.subcarrier_spacing_hz

    @property
    def speed_m_per_s(self) -> tuple[float, float]:
        return self.speed_kmh[0] * KMH, self.speed_kmh[1] * KMH

    @property
    def doppler_hz_per_kmh(self) -> float:
        return KMH * self.carrier_hz / 299_792_458

    @property
    def doppler_per_kmh(self) -> float:
        """In cycles per frame."""
        return self.doppler_hz_per_kmh * self.frame_period_s
