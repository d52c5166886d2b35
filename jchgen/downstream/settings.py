"""What a downstream comparison can be told."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, MinLen

from jchgen.base.settings import Count, Finite, Natural, Positive


@dataclass(frozen=True, kw_only=True)
class Comparison:
    total: Annotated[int, Ge(10), Le(1_000_000)] = 10_000
    """Samples that each augmented arm is filled to, and the most that `all real` takes."""
    seeds: Annotated[int, Ge(2), Le(100)] = 3
    """Models trained in each arm."""
    seed: Natural = 0
    """Seed of the augmented data, and the first of the models'."""
    augment_snr_db: Annotated[float, Ge(-60), Le(200)] = 20.0
    """SNR, in dB, of the arm that adds noise to the real samples."""


@dataclass(frozen=True, kw_only=True)
class Compression(Comparison):
    steps: Count = 4000
    """Updates of every model. The paper has 9,000 of 512 samples."""
    batch_size: Annotated[int, Ge(2), Le(4096)] = 64
    """Samples per update; for wideband runs 32."""
    learning_rate: Positive = 1.5e-2
    """Adam's rate, which a cosine lowers to a hundredth. The paper's longer training has 1e-3."""
    domain: Literal["beams", "antennas"] = "antennas"
    """What CRNet sees; for wideband runs beams. The paper's text has beams; its code antennas."""
    taps: Annotated[int, Ge(1), Le(256)] = 8
    """For wideband runs, the delay taps that are kept. CsiNet has 32, and trains far longer."""


ANGLE_DELAY = Compression(batch_size=32, domain="beams")
"""The defaults for wideband runs."""


@dataclass(frozen=True, kw_only=True)
class Alignment(Comparison):
    steps: Count = 3000
    """Updates of every model."""
    batch_size: Annotated[int, Ge(2), Le(4096)] = 256
    """Samples per update."""
    probes: Annotated[tuple[Annotated[int, Ge(2), Le(256)], ...], MinLen(1)] = (2, 4, 8, 16, 28)
    """Numbers of probing beam pairs."""
    power_dbm: Annotated[Finite, Ge(-200), Le(200)] = 20.0
    """Transmit power in dBm. Channels are taken at their own scale."""
    noise_dbm: Annotated[Finite, Ge(-200), Le(200)] = -81.0
    """Noise power in dBm."""
    spreading_gain: Positive = 16.0
    """Factor by which a probe's SNR exceeds the link's."""


@dataclass(frozen=True)
class Estimation:
    snr_db: Annotated[tuple[Annotated[float, Ge(-30), Le(60)], ...], MinLen(1)] = (
        -10.0,
        0.0,
        10.0,
        20.0,
    )
    """Of the pilots: each user's mean power over the noise's."""
    observed: Annotated[tuple[Annotated[float, Gt(0), Le(1)], ...], MinLen(1)] = (0.25,)
    """The share of the BS's beams that have pilots, each on that share of the subcarriers."""
    position_error: Annotated[float, Ge(0), Le(1)] = 0.01
    """The root mean square error of the positions, as a share of the site's width."""
    users: Annotated[int, Ge(2), Le(10_000)] = 200
    """The most test users."""
    seed: Natural = 0
    """Seed of the users, the pilots and the noise."""
