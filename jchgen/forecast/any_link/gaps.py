"""What a history did not measure, and the values that stand in for it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Complex

from jchgen.data.windows import FEWEST_MEASURED_FRAMES
from jchgen.forecast.any_link.filtering import Frames
from jchgen.forecast.any_link.spectrum import Square, along_time
from jchgen.forecast.cells import Grid
from jchgen.nets.wiener_layer import NOISE_FLOOR, power_of

SOLVER_STEPS, REWEIGHTINGS = 6, 4


class Gaps(NamedTuple):
    seen: Bool[Array, "frames antennas subcarriers"]
    repeated: Bool[Array, " frames"]
    constant: Complex[Array, "antennas subcarriers"]
    """The values that never change while others do, and zeros elsewhere."""

    @classmethod
    def of(cls, csi: Frames) -> "Gaps":
        """A channel that stands quite still has neither repeats nor constant tones."""
        seen = csi != 0
        frames = seen.any(axis=(1, 2))
        repeated = jnp.append(False, (csi[1:] == csi[:-1]).all(axis=(1, 2))) & frames
        repeated &= (frames & ~repeated).sum() >= FEWEST_MEASURED_FRAMES
        fullest = csi[seen.sum(axis=(1, 2)).argmax()]
        still = ((csi == fullest[None]) | ~seen).all(axis=0)
        constant = still & ~still.all()
        seen &= ~repeated[:, None, None] & ~constant[None]
        return cls(seen, repeated, jnp.where(constant, fullest, 0))

    @property
    def frames(self) -> Bool[Array, " frames"]:
        return self.seen.any(axis=(1, 2))

    @property
    def live(self) -> Bool[Array, "antennas subcarriers"]:
        return self.seen.any(axis=0)

    @property
    def holes(self) -> Bool[Array, "frames antennas subcarriers"]:
        """What a measured frame lacks, and others have."""
        return ~self.seen & self.frames[:, None, None] & self.live[None]


def from_other_frames(csi: Frames, holes: Bool[Array, "frames ..."], precision: Square) -> Frames:
    """With the most likely values in `holes`, given each entry's own course in time."""
    return _least(lambda x: along_time(precision, x), csi, holes)


def from_other_entries(
    csi: Frames, dead: Bool[Array, "antennas subcarriers"], grid: Grid
) -> Frames:
    """With the values at `dead` antennas and tones that leave the fewest beams and taps.

    As zeros, they would smear every path over all cells.
    """

    def reweighted(_: int, csi: Frames) -> Frames:
        weights = 1 / (power_of(grid.to_cells(csi)).mean(axis=0, keepdims=True) + NOISE_FLOOR)
        return _least(lambda x: grid.to_frames(weights * grid.to_cells(x)), csi, dead[None])

    return jax.lax.fori_loop(0, REWEIGHTINGS, reweighted, csi)


def _least(form: Callable[[Frames], Frames], csi: Frames, free: Array) -> Frames:
    """The minimum of a quadratic form over the `free` values."""
    change, _ = cg(lambda x: free * form(free * x), -(free * form(csi)), maxiter=SOLVER_STEPS)
    return csi + change
