"""A family with its weights: loaded once, placed on the devices, and run in batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, get_type_hints

import jax
import numpy as np
from jaxtyping import Array
from pydantic import TypeAdapter

from jchgen.base import devices
from jchgen.base.errors import UserError, reading
from jchgen.base.hashing import fingerprint
from jchgen.families import family_of
from jchgen.inference.batching import in_batches, whole, window
from jchgen.inference.family import Batch, Family
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.config import Task
from jchgen.training.run_files import CONFIG_FILE
from jchgen.training.run_folder import read_header
from jchgen.training.step import Variables

Progress = Callable[[int], None]
"""Is told how many rows are done."""


def read_family(run: Path, task: Task) -> Any:
    header = read_header(run, task)
    with reading(run / CONFIG_FILE, f"a {task} run's config"):
        family = family_of(header.config["kind"])
        config = TypeAdapter(get_type_hints(family)["config"]).validate_python(header.config)
        return family.read(config, header.data, run)


@dataclass(frozen=True, eq=False, repr=False)
class Model[F: Family]:
    """A pytree, so that as an argument of `jit` its arrays are no constants of the program."""

    task: ClassVar[Task]

    family: F = field(metadata={"static": True})
    variables: Variables
    """As stored, and so the same on every kind of device."""
    weights: Any
    """As prepared, and tied to no device: a pure call runs wherever its arguments are."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(cls)

    @classmethod
    def of(cls, family: F, variables: Variables) -> Self:
        """Models of one `family` share its compiled code."""
        return cls(family, variables, jax.device_put(family.prepare(variables)))

    @classmethod
    def load(cls, run: Path) -> Self:
        family = read_family(run, cls.task)
        shapes = jax.eval_shape(family.initialise, jax.random.key(0))
        return cls.of(family, Checkpoints(run).load_weights(shapes))

    @property
    def config(self) -> Any:
        return self.family.config

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def takes_steps(self) -> bool:
        return self.family.steps is not None

    def fingerprint(self) -> str:
        return fingerprint(jax.tree.leaves((self.variables, self.family.fitted)))

    def arguments(
        self, inputs: Any, settings: Any, seed: int = 0, row: int = 0, *repeats: int
    ) -> tuple[Any, ...]:
        """For the family's `sampler`, which then makes as many outputs as there are `inputs`.

        `row` is the first input's number. With `repeats`, a first draw and the draws per row,
        the outputs run through a row's draws before they take the next input.
        """
        numbers = np.array([whole("seed", seed, 0), row % 2**32, *repeats], np.uint32)
        return self._weights_everywhere, numbers, inputs, settings

    @cached_property
    def _weights_everywhere(self) -> Any:
        return devices.on_local_devices(self.weights)

    def _in_batches(
        self,
        inputs: Any,
        settings: Any,
        largest: int,
        seed: int,
        first: int,
        on_progress: Progress,
        repeats: int | None = None,
    ) -> Any:
        """The outputs on the host, perhaps read-only: one for each row, or `repeats` of them."""
        first, each = whole("first", first, 0), repeats or 1
        sampler, _ = self.family.sampler, self._weights_everywhere  # before threads race for them

        def batch(start: int, size: int) -> Any:
            row, draw = divmod(start, each)
            numbers = (first + row, draw, each) if repeats else (first + row,)
            rows = jax.tree.map(lambda x: window(x, row, size), inputs)
            return sampler(*self.arguments(rows, settings, seed, *numbers))

        total = len(jax.tree.leaves(inputs)[0]) * each
        return in_batches(batch, total, largest, lambda n: on_progress(n // each))

    def _one_row(self, settings: Any, seed: Array, row: Array, given: Any) -> Any:
        batch = Batch(row[None], 0 * row[None], jax.tree.map(lambda x: x[None], given))
        return jax.tree.map(
            lambda x: x[0], self.family.outputs(self.weights, seed, batch, settings)
        )

    def _steps(self, steps: int | None) -> int | None:
        if steps is None:
            return self.family.steps
        if not self.takes_steps:
            raise UserError(
                f"--steps does not apply: this model ({self.name}) has no sampler steps. "
                "Leave it out."
            )
        return whole("steps", steps, 1)
