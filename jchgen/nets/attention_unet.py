"""The prediction paper's generator: a U-Net with one downsampling, attention and FiLM."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jchgen.nets.conv_lstm import Image

TIME_FEATURES = 256
TIME_SCALE = 1000.0
group_norm = partial(nn.GroupNorm, 8, epsilon=1e-5)


class Block(nn.Module):
    features: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Image, time: Float[Array, "batch features"]) -> Image:
        conv = partial(nn.Conv, self.features, (3, 3), dtype=self.dtype)
        film = nn.Dense(2 * self.features, dtype=self.dtype)(nn.silu(time))
        scale, shift = jnp.split(film[:, None, None], 2, axis=-1)
        hidden = conv()(nn.silu(group_norm(dtype=self.dtype)(x)))
        hidden = conv()(nn.silu(group_norm(dtype=self.dtype)(hidden) * (1 + scale) + shift))
        if x.shape[-1] != self.features:
            x = nn.Dense(self.features, dtype=self.dtype)(x)
        return x + hidden


class Attention(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(self, x: Image) -> Image:
        tokens = group_norm(dtype=self.dtype)(x).reshape(len(x), -1, x.shape[-1])
        attend = nn.MultiHeadAttention(1, dtype=self.dtype, force_fp32_for_softmax=True)
        return x + attend(tokens).reshape(x.shape).astype(x.dtype)


class AttentionUNet(nn.Module):
    width: int
    dtype: Any

    @nn.compact
    def __call__(self, frame: Image, times: Float[Array, "batch times"], latent: Image) -> Image:
        w, dtype = self.width, self.dtype
        time = self._embed(times)

        def blocks(x: Image, count: int, features: int, attend: bool = False) -> Image:
            for _ in range(count):
                x = Block(features, dtype)(x, time)
                x = Attention(dtype)(x) if attend else x
            return x

        _, antennas, subcarriers, planes = frame.shape
        x = jnp.concatenate([frame.astype(dtype), latent], axis=-1)
        x = jnp.pad(x, ((0, 0), (0, antennas % 2), (0, subcarriers % 2), (0, 0)))
        fine = blocks(nn.Conv(w, (3, 3), dtype=dtype)(x), 2, w)
        coarse = blocks(nn.Conv(w, (4, 4), strides=2, dtype=dtype)(fine), 2, 2 * w, attend=True)
        x = blocks(blocks(coarse, 1, 2 * w, attend=True), 1, 2 * w)
        x = blocks(jnp.concatenate([x, coarse], axis=-1), 3, 2 * w, attend=True)
        x = nn.ConvTranspose(2 * w, (4, 4), strides=(2, 2), dtype=dtype)(x)
        x = blocks(jnp.concatenate([x, fine], axis=-1), 3, w)
        output = nn.Conv(planes, (3, 3), dtype=dtype, kernel_init=nn.initializers.zeros)
        x = output(nn.silu(group_norm(dtype=dtype)(x)))
        return x[:, :antennas, :subcarriers].astype(jnp.float32)

    def _embed(self, times: Float[Array, "batch times"]) -> Float[Array, "batch features"]:
        """Sinusoids and an MLP each for t and, given MeanFlow's t − r, for r."""
        dense = partial(nn.Dense, TIME_FEATURES, dtype=self.dtype)
        rates = TIME_SCALE * np.geomspace(1, 1e-4, TIME_FEATURES // 2, endpoint=False)[None]

        def embed(time: Float[Array, "batch 1"]) -> Array:
            waves = jnp.concatenate([jnp.cos(time * rates), jnp.sin(time * rates)], axis=-1)
            hidden = nn.silu(dense()(waves))
            return dense()(hidden)

        t = times[:, :1]
        return embed(t) if times.shape[1] == 1 else embed(t) + embed(t - times[:, 1:])
