"""The settings that all predictors share, and what each must be able to do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated

import jax.numpy as jnp
from annotated_types import Ge, Le
from jaxtyping import Array, Bool, Complex, Key, PRNGKeyArray

from jchgen.base.errors import UserError
from jchgen.base.settings import Finite, Positive
from jchgen.methods.interface import Loss
from jchgen.simulate.synthetic import Synthetic
from jchgen.training.config import TrainConfig
from jchgen.training.step import Variables

Frames = Complex[Array, "batch frames antennas subcarriers"]
Draws = Complex[Array, "batch draws frames antennas subcarriers"]
DrawKeys = Key[Array, "batch draws"]


@dataclass(frozen=True, kw_only=True)
class ForecastConfig(TrainConfig, ABC):
    """A predictor sees frames in units of the RMS of the history."""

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

    @abstractmethod
    def initialise(self, key: PRNGKeyArray, history: Frames) -> Variables: ...

    @abstractmethod
    def loss(
        self, variables: Variables, key: PRNGKeyArray, history: Frames, future: Frames
    ) -> Loss: ...

    @abstractmethod
    def forecast(
        self,
        variables: Variables,
        keys: DrawKeys | None,
        history: Frames,
        horizon: int,
        steps: int | None,
    ) -> Draws:
        """A draw for each key; without keys, the point forecast as the only draw."""

    @abstractmethod
    def activations(self, cells: int, draws: int) -> int:
        """Values per sequence in the widest layer, for frames of `cells` coefficients."""

    def prepare(self, variables: Variables, grid: tuple[int, int]) -> Variables:
        """The weights that `forecast` takes, with what is constant computed once."""
        return variables

    def too_fast(self, history: Frames) -> Bool[Array, " batch"]:
        """Whether a history changes faster than this predictor can follow."""
        return jnp.zeros(len(history), bool)

    def too_fast_error(self, what: str) -> UserError:
        return UserError(
            f"{what} has Doppler shifts beyond the model's band. Use frames that are closer in "
            "time, or train with a larger --network.max-doppler and more --network.bins."
        )
