"""The settings that all predictors share."""

from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Ge, Le

from jchgen.base.settings import Finite, Positive
from jchgen.simulate.synthetic import Synthetic
from jchgen.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class ForecastConfig(TrainConfig):
    task = "forecast"

    history: Annotated[int, Ge(4), Le(256)] = 30
    """Frames that a forecast is made from."""
    horizon: Annotated[int, Ge(1), Le(256)] = 10
    """Frames to forecast."""
    snr_db: tuple[Finite, Finite] = (-20.0, 20.0)
    """Range of the SNR, in dB, of the noise that training adds to each history."""
    synthetic: Synthetic = field(default_factory=Synthetic)
    """The sequences that training makes for itself when there is no --data."""
    init: str | None = None
    """Fine-tune: start from the weights of this run, or of `pretrained`."""
    fine_tune_rate: Positive = 0.1
    """The factor on the learning rate when there is an --init."""
