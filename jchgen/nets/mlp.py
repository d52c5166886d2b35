"""A residual MLP whose blocks are scaled by position and time."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from tyro.conf import Suppress

from jchgen.base.settings import Count, Positive
from jchgen.nets import SITE_WIDTH

WAVES = 64
LOWEST_CYCLES = 0.5
TIME_CYCLES = (0.25, 0.5, 1.0)
FLAG_WEIGHT = 4.0  # so that one input stands out among the waves


@dataclass(frozen=True)
class Mlp:
    kind: Suppress[Literal["mlp"]] = field(default="mlp", kw_only=True)

    width: Count = 256
    """Features per layer."""
    blocks: Count = 3
    """Residual blocks."""
    embedding: Count = 128
    """Features that describe position and time."""
    highest_cycles: Positive = 4.0
    """The finest Fourier feature of position, in cycles across the site."""

    def build(self, dtype: Any, folded: bool = False) -> nn.Module:
        return MlpModule(self, dtype)

    def activations(self, image_shape: tuple[int, ...]) -> int:
        """Values per sample in the widest layer."""
        return max(2 * self.width, int(np.prod(image_shape)))

    def fold(self, variables: Any) -> Any:
        return variables


class MlpModule(nn.Module):
    settings: Mlp
    dtype: Any

    def __call__(self, *inputs: Any, **options: Any) -> Array:
        return self.body(*inputs, **options)

    def embed_times(self, times: Array) -> Array:
        """Time and position are embedded together, in the body."""
        return times

    def embed_condition(self, condition: Array) -> Array:
        return condition

    @nn.compact
    def body(
        self,
        image: Float[Array, "batch *shape"],
        times: Float[Array, "#batch times"],
        condition: Float[Array, "batch inputs"],
        training: bool = False,
    ) -> Float[Array, "batch *shape"]:
        width = self.settings.width
        dense = partial(nn.Dense, dtype=self.dtype)
        norm = partial(nn.RMSNorm, use_scale=False, dtype=self.dtype)
        zeros = nn.initializers.zeros

        context = self._features(jnp.broadcast_to(times, (len(image), times.shape[1])), condition)
        for layer in range(2):
            context = nn.silu(dense(self.settings.embedding, name=f"context{layer}")(context))

        values = image.reshape(len(image), -1)
        x = dense(width, name="input")(values) + dense(width, name="input_context")(context)
        for block in range(self.settings.blocks):
            scale = dense(width, kernel_init=zeros, name=f"scale{block}")(context)
            shift = dense(width, kernel_init=zeros, name=f"shift{block}")(context)
            hidden = nn.silu(dense(width, name=f"hidden{block}")(norm()(x) * (1 + scale) + shift))
            x += dense(width, name=f"residual{block}")(hidden)
        output = dense(values.shape[1], kernel_init=zeros, name="output")(x)
        return output.astype(jnp.float32).reshape(image.shape)

    def _features(
        self, times: Float[Array, "batch times"], condition: Float[Array, "batch inputs"]
    ) -> Float[Array, "batch features"]:
        """Slow in time, because MeanFlow differentiates the network with respect to it."""
        position, flags = condition[:, :3], condition[:, 3:]
        waves = self.variable("constants", "waves", self._draw_waves).value
        cycles = jnp.concatenate(
            [
                jnp.matmul(position / SITE_WIDTH, waves, precision="highest"),
                *(times * c for c in TIME_CYCLES),
            ],
            axis=-1,
        )
        angles = 2 * np.pi * cycles
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles), FLAG_WEIGHT * flags], axis=-1)

    def _draw_waves(self) -> Float[Array, "3 waves"]:
        """Wave vectors of log-spaced lengths, whose bearings turn by the golden angle."""
        bearing = np.arange(WAVES) * np.pi * (3 - np.sqrt(5))
        slope = jax.random.normal(self.make_rng("params"), (WAVES,))
        directions = jnp.stack([np.cos(bearing), np.sin(bearing), slope])
        return directions * np.geomspace(LOWEST_CYCLES, self.settings.highest_cycles, WAVES)[None]
