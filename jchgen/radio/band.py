"""Which delays a set of subcarriers can tell apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

LIGHT_M_PER_S = 299_792_458.0
FINEST_LATTICE = 8
MOST_STEPS = 2**13


@dataclass(frozen=True)
class Band:
    """Two or more ascending offsets from the carrier. A delay is in turns of phase per step."""

    subcarriers_hz: tuple[float, ...]

    @cached_property
    def step_hz(self) -> float:
        """The usual distance between neighbours."""
        gaps = np.sort(np.diff(self.subcarriers_hz))
        return float(max(gaps[(len(gaps) - 1) // 2], gaps.sum() / MOST_STEPS))

    @cached_property
    def reference_hz(self) -> float:
        """The subcarrier nearest to the middle, where a wrong delay changes a phase the least."""
        tones = np.array(self.subcarriers_hz)
        return float(tones[abs(tones - tones.mean()).argmin()])

    @cached_property
    def steps(self) -> Float[np.ndarray, " subcarriers"]:
        return (np.array(self.subcarriers_hz) - self.reference_hz) / self.step_hz

    @cached_property
    def period(self) -> int | None:
        """The delay that looks like none. None: the subcarriers are on no lattice, so none does."""
        for parts in range(1, FINEST_LATTICE + 1):
            if abs(self.steps * parts - np.rint(self.steps * parts)).max() < 2e-3:
                return parts
        return None

    @property
    def metres_per_turn(self) -> float:
        return LIGHT_M_PER_S / self.step_hz

    def search_grid(
        self,
    ) -> tuple[Int[np.ndarray, " subcarriers"], int, Float[np.ndarray, " taps"]]:
        """For an oversampled DFT: each subcarrier's bin, the length, and each tap's delay.

        A tap that rounding to the bins spoils has NaN.
        """
        parts = self.period or FINEST_LATTICE
        bins = np.rint((self.steps - self.steps[0]) * parts).astype(int)
        length = 2 << int(bins[-1]).bit_length()
        delays = np.arange(length) / length * parts
        if not self.period:
            delays = (delays + 0.5) % parts - 0.5
            delays[delays > 2] = np.nan
        return bins, length, delays
