"""A model but for its weights. Each task adds to this what its families must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from jchgen.base import devices
from jchgen.training.config import TrainConfig
from jchgen.training.step import Variables


class Batch(NamedTuple):
    """A seed and these numbers make a draw's key, so it does not depend on its batch."""

    row: UInt32[Array, " batch"]
    draw: UInt32[Array, " batch"]
    inputs: Any
    """An array with a row for each, or a pytree of them."""


@dataclass(frozen=True, eq=False, repr=False)
class Family(ABC):
    config: TrainConfig
    """A family annotates this with the class of its own config, as which a run's is read."""

    @classmethod
    @abstractmethod
    def read(cls, config: Any, data: dict[str, Any], run: Path) -> Self:
        """That of the folder `run`, whose header says `data` of what it learned from."""

    @classmethod
    def unused(cls, config: Any, info: Any) -> dict[str, str]:
        """The fields of `config` that its training would ignore, each with the reason.

        `info` is the dataset's, if there is one.
        """
        unused = {}
        if config.steps and config.epochs:
            unused["epochs"] = "--steps sets the length"
        if config.validations and not config.holdout and (info or config.task == "site"):
            unused["validations"] = "--holdout 0 leaves nothing to validate on"
        if config.keep == "best" and (unused.get("validations") or not config.validations):
            unused["keep"] = "there is no validation to choose by"
        return unused

    @property
    def name(self) -> str:
        return self.config.kind

    @property
    def steps(self) -> int | None:
        """The sampler's steps, unless a call asks for another number. None: it takes none."""
        return None

    @property
    def branching(self) -> bool:
        """See `devices.compiled`."""
        return False

    @property
    def advice_on_cpu(self) -> str:
        """For one who trains it without an accelerator."""
        return ""

    @property
    def fitted(self) -> Any:
        """The arrays besides the variables that its output depends on."""
        return ()

    @abstractmethod
    def initialise(self, key: PRNGKeyArray) -> Variables: ...

    def prepare(self, variables: Variables) -> Any:
        """The `weights` that sampling takes: all its large arrays, in the form that it reads."""
        return variables

    @abstractmethod
    def outputs(self, weights: Any, seed: Array, batch: Batch, settings: Any) -> Any:
        """Pure, and row by row. `settings` are the task's, and static."""

    @cached_property
    def sampler(self) -> Any:
        """`outputs`, compiled for the local devices. All weights of this family share it."""
        return devices.compiled(self._numbered, self.branching, static_argnums=3)

    def _numbered(self, weights: Any, numbers: Array, inputs: Any, settings: Any) -> Any:
        """`numbers` are one array, as each argument from the host costs a transfer."""
        seed, first_row, *repeats = numbers
        count = len(jax.tree.leaves(inputs)[0])
        row, draw = jnp.arange(count, dtype=np.uint32), jnp.zeros(count, np.uint32)
        if repeats:
            first_draw, draws = repeats
            row, draw = jnp.divmod(first_draw + row, draws)
            inputs = inputs[row]
        return devices.over_local_devices(
            lambda shared, batch: self.outputs(shared[0], shared[1], batch, settings),
            (weights, seed),
            Batch(first_row + row, draw, inputs),
        )
