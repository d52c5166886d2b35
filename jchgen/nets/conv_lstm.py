"""The prediction paper's temporal encoder: one ConvLSTM layer, and heads for Z and μ."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jchgen.nets.layers import Conv, GroupNorm, Image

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
        self.gates = Conv(4 * self.hidden, self.dtype)
        self.norm = GroupNorm(1, self.dtype)
        self.dropout = nn.Dropout(DROPOUT)
        self.latent = Conv(self.hidden, self.dtype)
        self.mean = Conv(2, self.dtype)

    def __call__(self, frame: Image) -> tuple[Image, Image]:
        """Uses every layer, for `init`."""
        return self.read(self.step(self.empty(frame), frame))

    def step(self, memory: Memory, frame: Image) -> Memory:
        cell, hidden = memory
        return _gated(cell, *self.gates.apart(frame, hidden))

    def read(self, memory: Memory, training: bool = False) -> tuple[Image, Image]:
        """Z and μ."""
        features = self.dropout(self.norm(memory[1]), deterministic=not training)
        return self.latent(features), self.mean(features).astype(jnp.float32)


def _opened(gates: Image, bias: Array) -> tuple[Image, Image, Image, Image]:
    parts = jnp.split(gates.astype(jnp.float32) + bias.astype(jnp.float32)[None, None, None], 4, -1)
    return nn.sigmoid(parts[0]), nn.sigmoid(parts[1]), nn.sigmoid(parts[2]), jnp.tanh(parts[3])


@jax.custom_vjp
def _gated(cell: Image, gates: Image, bias: Array) -> Memory:
    admit, keep, emit, candidate = _opened(gates, bias)
    cell = keep * cell + admit * candidate
    return cell, (emit * jnp.tanh(cell)).astype(gates.dtype)


def _gated_and_kept(cell: Image, gates: Image, bias: Array) -> tuple[Memory, Any]:
    memory = _gated(cell, gates, bias)
    return memory, (cell, memory[0], gates, bias)


def _gated_gradient(kept: Any, change: Memory) -> tuple[Image, Image, Array]:
    """In two passes over memory. The barriers keep XLA from storing what the formulas share."""
    (old, cell, gates, bias), (of_cell, of_hidden) = kept, change
    cell, gates = jax.lax.optimization_barrier((cell, gates))
    of_cell += of_hidden * _opened(gates, bias)[2] * (1 - jnp.tanh(cell) ** 2)
    cell, gates, of_cell = jax.lax.optimization_barrier((cell, gates, of_cell))
    admit, keep, _, candidate = _opened(gates, bias)
    of_old = of_cell * keep
    of_admit = of_cell * candidate * admit * (1 - admit)
    admit, keep, emit, candidate = _opened(jax.lax.optimization_barrier(gates), bias)
    parts = (
        of_admit,
        of_cell * old * keep * (1 - keep),
        of_hidden * jnp.tanh(cell) * emit * (1 - emit),
        of_cell * admit * (1 - candidate**2),
    )
    of_gates = jnp.concatenate([part.astype(gates.dtype) for part in parts], axis=-1)
    return of_old, of_gates, of_gates.sum(axis=(0, 1, 2), dtype=bias.dtype)


_gated.defvjp(_gated_and_kept, _gated_gradient)
