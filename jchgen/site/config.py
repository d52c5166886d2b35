"""The settings of a site run. A new network or method joins one of the unions here."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Discriminator

from jchgen.base.settings import NonNegative
from jchgen.methods.diffusion import Diffusion
from jchgen.methods.flow_matching import FlowMatching
from jchgen.methods.mean_flow import MeanFlow
from jchgen.nets.mlp import Mlp
from jchgen.nets.unet import UNet
from jchgen.training.config import TrainConfig


@dataclass(frozen=True)
class Representation:
    scale: Literal["peak", "power"] = "peak"
    """Divide each channel by its peak beam's magnitude, or bring its values to unit mean square."""
    direct_frame: bool = False
    """Learn a channel relative to the direct path, if that dominates it."""
    align_phase: bool = False
    """Turn each channel so that its peak beam is real, and draw the phase afresh in sampling."""
    jitter: NonNegative = 0.0
    """Noise on the positions in training, as a share of the local spacing of the samples."""


@dataclass(frozen=True, kw_only=True)
class SiteConfig(TrainConfig):
    task = "site"

    network: Annotated[Mlp | UNet, Discriminator("kind")]
    method: Annotated[MeanFlow | FlowMatching | Diffusion, Discriminator("kind")]
    representation: Representation = Representation()
