"""The prediction paper's temporal encoder: one ConvLSTM layer, and heads for Z and μ."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

Image = Float[Array, "batch antennas subcarriers features"]
Memory = tuple[Image, Image]
"""The cell state, in float32, and the hidden state."""

DROPOUT = 0.2


class ConvLstm(nn.Module):
    hidden: int
    dtype: Any

    def empty(self, frame: Image) -> Memory:
        shape = (*frame.shape[:-1], self.hidden)
        return jnp.zeros(shape), jnp.zeros(shape, self.dtype)

    def setup(self) -> None:
        self.gates = nn.Conv(4 * self.hidden, (3, 3), dtype=self.dtype)
        self.norm = nn.GroupNorm(1, epsilon=1e-5, dtype=self.dtype)
        self.dropout = nn.Dropout(DROPOUT)
        self.latent = nn.Conv(self.hidden, (3, 3), dtype=self.dtype)
        self.mean = nn.Conv(2, (3, 3), dtype=self.dtype)

    def __call__(self, frame: Image) -> tuple[Image, Image]:
        """Uses every layer, for `init`."""
        return self.read(self.step(self.empty(frame), frame))

    def step(self, memory: Memory, frame: Image) -> Memory:
        cell, hidden = memory
        gates = self.gates(jnp.concatenate([frame.astype(self.dtype), hidden], axis=-1))
        admit, keep, emit, candidate = jnp.split(gates, 4, axis=-1)
        cell = nn.sigmoid(keep) * cell + nn.sigmoid(admit) * jnp.tanh(candidate)
        return cell, (nn.sigmoid(emit) * jnp.tanh(cell)).astype(self.dtype)

    def read(self, memory: Memory, training: bool = False) -> tuple[Image, Image]:
        """Z and μ."""
        features = self.dropout(self.norm(memory[1]), deterministic=not training)
        return self.latent(features), self.mean(features).astype(jnp.float32)
