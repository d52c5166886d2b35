"""The settings that training has for every task. Without JAX, so that `--help` is quick."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from tyro.conf import Suppress

from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Natural, NonNegative, Positive, Precision, ProperShare

Task = Literal["site", "forecast"]

# These change how a run goes and never what it learns, so they may differ when it resumes.
PACING_FIELDS = ("steps_per_dispatch", "checkpoint_seconds")


@dataclass(frozen=True)
class Optimizer:
    learning_rate: Positive = 1e-4
    """Adam's peak learning rate."""
    warmup: ProperShare = 0.0
    """Share of the steps over which the rate rises to its peak."""
    decay: Literal["none", "cosine"] = "none"
    """How the rate falls after its peak."""
    beta2: ProperShare = 0.999
    """Decay of Adam's second moment."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay."""
    clip_norm: Positive | None = None
    """A bound on the gradient's global norm. None: no bound."""
    ema_decay: ProperShare = 0.0
    """Decay of the moving average of the weights, which sampling uses. 0 keeps the last weights."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    task: ClassVar[Task]

    kind: Suppress[str] = ""
    """The model's family, as jchgen/families.py lists it."""
    steps: Count | None = None
    """Updates to make. None: as many as --epochs needs."""
    epochs: Count | None = None
    """Passes over the training samples, unless there are --steps."""
    batch_size: Count = 256
    """Samples per update, over all devices."""
    train_size: Count | None = None
    """Train on this many samples, drawn at random from those not held out. None: on them all."""
    holdout: ProperShare = 0.1
    """Share of the data kept for validation (half of it, at most 500) and test (the rest)."""
    seed: Natural = 0
    """Seed of the initial weights, the batches, the noise, and a site's --train-size users."""
    split_seed: Natural = 0
    """Seed of the split. Runs that share it and --holdout have the same test set."""
    optimizer: Optimizer = Optimizer()
    precision: Precision = "auto"
    """Type of the network's products. auto: bfloat16 on an accelerator, float32 on a CPU."""
    validations: Natural = 4
    """Times to validate, evenly spread over the run."""
    keep: Literal["last", "best"] = "last"
    """The weights that the run gives: the last, or those with the best validation score."""
    steps_per_dispatch: Count | None = None
    """Updates per compiled call, at most 100. None: 100 on an accelerator, 1 on a CPU."""
    checkpoint_seconds: NonNegative = 120.0
    """Time between checkpoints, in seconds."""

    def affordable_rows(self, total_steps: int, evaluations_per_row: int) -> int:
        """As many validation rows as keep a validation cheaper than the training before it."""
        trained = self.batch_size * total_steps // max(self.validations, 1)
        return max(trained // evaluations_per_row, 1)

    def total_steps(self, samples: int) -> int:
        if self.steps is not None:
            return self.steps
        if self.epochs is None:
            raise UserError("The config sets no length. Give --steps or --epochs.")
        return math.ceil(self.epochs * samples / self.batch_size)
