"""The prediction paper's generator: a U-Net with one downsampling, attention and FiLM."""

import itertools
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jchgen.nets.layers import Conv, ConvTranspose, GroupNorm, Image

Film = Float[Array, "rows features"]
"""A block's scale and shift, side by side."""

TIME_FEATURES = 256
TIME_SCALE = 1000.0
BLOCK_WIDTHS = (1, 1, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1)
group_norm = partial(GroupNorm, 8)


class Block(nn.Module):
    features: int
    dtype: Any

    @nn.compact
    def film(self, time: Float[Array, "rows features"]) -> Film:
        return nn.Dense(2 * self.features, dtype=self.dtype, name="Dense_0")(nn.silu(time))

    @nn.compact
    def __call__(self, x: Image, film: Film) -> Image:
        conv = partial(Conv, self.features, self.dtype)
        scale, shift = jnp.split(film[:, None, None], 2, axis=-1)
        hidden = conv()(nn.silu(group_norm(dtype=self.dtype)(x)))
        hidden = conv()(nn.silu(group_norm(dtype=self.dtype)(hidden) * (1 + scale) + shift))
        if x.shape[-1] != self.features:
            x = nn.Dense(self.features, dtype=self.dtype, name="Dense_1")(x)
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

    def __call__(self, frame: Image, times: Float[Array, "batch times"], latent: Image) -> Image:
        return self.body(frame, self.embed_times(times), latent)

    @nn.compact
    def body(self, frame: Image, films: list[Film], latent: Image) -> Image:
        w, dtype = self.width, self.dtype
        in_turn = zip(self._blocks(), films, strict=True)

        def blocks(x: Image, count: int, attend: bool = False) -> Image:
            for block, film in itertools.islice(in_turn, count):
                x = block(x, film)
                x = Attention(dtype)(x) if attend else x
            return x

        _, antennas, subcarriers, planes = frame.shape
        even = (0, 0), (0, antennas % 2), (0, subcarriers % 2), (0, 0)
        fine = blocks(Conv(w, dtype)(jnp.pad(frame, even), jnp.pad(latent, even)), 2)
        coarse = blocks(nn.Conv(w, (4, 4), strides=2, dtype=dtype)(fine), 2, attend=True)
        x = blocks(blocks(coarse, 1, attend=True), 1)
        x = blocks(jnp.concatenate([x, coarse], axis=-1), 3, attend=True)
        x = ConvTranspose(2 * w, dtype)(x)
        x = blocks(jnp.concatenate([x, fine], axis=-1), 3)
        output = Conv(planes, dtype, nn.initializers.zeros)
        x = output(nn.silu(group_norm(dtype=dtype)(x)))
        return x[:, :antennas, :subcarriers].astype(jnp.float32)

    @nn.compact
    def embed_times(self, times: Float[Array, "rows times"]) -> list[Film]:
        """Sinusoids and an MLP each for t and, given MeanFlow's t − r, for r."""
        dense = partial(nn.Dense, TIME_FEATURES, dtype=self.dtype)
        rates = TIME_SCALE * np.geomspace(1, 1e-4, TIME_FEATURES // 2, endpoint=False)[None]

        def embed(time: Float[Array, "batch 1"]) -> Array:
            waves = jnp.concatenate([jnp.cos(time * rates), jnp.sin(time * rates)], axis=-1)
            hidden = nn.silu(dense()(waves))
            return dense()(hidden)

        t = times[:, :1]
        time = embed(t) if times.shape[1] == 1 else embed(t) + embed(t - times[:, 1:])
        return [block.film(time) for block in self._blocks()]

    def _blocks(self) -> list[Block]:
        return [Block(factor * self.width, self.dtype) for factor in BLOCK_WIDTHS]
