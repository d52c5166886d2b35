"""The site paper's U-Net (its section III): 15,562,498 parameters on a 4×32 beamspace."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import MultipleOf
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float
from tyro.conf import Suppress

from jchgen.base.settings import Count
from jchgen.nets.convolution import Image, per_pixel
from jchgen.nets.layers import EPSILON, Conv, GroupNorm

Modulation = tuple[Image, ...]
"""Features [rows, 1, 1, features] for each of the two rising stages."""

# PyTorch's defaults, which the paper's model has.
MOMENTUM = 0.9
KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
RISING = ("up1", "up2")


@dataclass(frozen=True)
class UNet:
    kind: Suppress[Literal["unet"]] = field(default="unet", kw_only=True)

    width: Annotated[Count, MultipleOf(8)] = 256
    """Features at full resolution; a multiple of 8."""

    def build(self, dtype: Any, folded: bool = False) -> nn.Module:
        return UNetModule(self.width, dtype, folded)

    def activations(self, image_shape: tuple[int, ...]) -> int:
        """Values per sample in the widest layer."""
        return 2 * self.width * max(image_shape[0], 4) * max(image_shape[1], 4)

    def fold(self, variables: Any) -> Any:
        """For the `folded` module, which has each batch norm in the convolution before it."""
        params = flatten_dict(variables["params"])
        statistics = flatten_dict(variables["batch_stats"])
        for unit in {path[:-2] for path in statistics}:
            norm, kernel, bias = (*unit, "norm"), (*unit, "conv", "kernel"), (*unit, "conv", "bias")
            gain = params.pop((*norm, "scale")) / (statistics[*norm, "var"] + EPSILON) ** 0.5
            offset = params.pop((*norm, "bias")) - gain * statistics[*norm, "mean"]
            params[kernel], params[bias] = params[kernel] * gain, params[bias] * gain + offset
        return {"params": unflatten_dict(params)}


def gelu(x: Array) -> Array:
    """The exact one. JAX's goes by erfc, which takes a CPU over twice as long."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(0.5**0.5 * wide))).astype(x.dtype)


class BatchNorm(nn.Module):
    """`nn.BatchNorm` of `x + bias`, as one product and one sum, whose gradient takes few passes."""

    training: bool

    @nn.compact
    def __call__(self, x: Image, bias: Float[Array, " features"]) -> Image:
        scale = self.param("scale", nn.initializers.ones, bias.shape)
        shift = self.param("bias", nn.initializers.zeros, bias.shape)
        means = self.variable("batch_stats", "mean", jnp.zeros, bias.shape)
        variances = self.variable("batch_stats", "var", jnp.ones, bias.shape)
        x, mean, variance = x.astype(jnp.float32), means.value - bias, variances.value
        if self.training:
            mean = x.mean(axis=(0, 1, 2))
            variance = jnp.maximum((x * x).mean(axis=(0, 1, 2)) - mean**2, 0)
            means.value += (1 - MOMENTUM) * (mean + bias - means.value)
            variances.value += (1 - MOMENTUM) * (variance - variances.value)
        gain = scale * jax.lax.rsqrt(variance + EPSILON)
        return x * gain[None, None, None] + (shift - gain * mean)[None, None, None]


class ConvUnit(nn.Module):
    """3×3 convolution, batch norm, GELU: half of one of the paper's blocks."""

    features: int
    dtype: Any
    folded: bool
    training: bool

    @nn.compact
    def __call__(self, x: Image) -> Image:
        conv = Conv(self.features, self.dtype, KERNEL_INIT, name="conv")
        if self.folded:
            return gelu(conv(x))
        return gelu(BatchNorm(self.training, name="norm")(*conv.apart(x))).astype(self.dtype)


class Upsample(nn.Module):
    """A transposed convolution whose stride is its size. That is one matrix product."""

    features: int
    size: tuple[int, int]
    dtype: Any

    @nn.compact
    def __call__(self, x: Image) -> Image:
        batch, height, width, features = x.shape
        rows, columns = self.size
        kernel = self.param("kernel", KERNEL_INIT, (features, rows * columns * self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        patches = per_pixel(x.astype(self.dtype), kernel.astype(self.dtype))
        patches = patches.reshape(batch, height, width, rows, columns, -1).swapaxes(2, 3)
        image = patches.reshape(batch, height * rows, width * columns, -1)
        return image + bias.astype(self.dtype)[None, None, None]


class UNetModule(nn.Module):
    width: int
    dtype: Any
    folded: bool = False

    def __call__(
        self,
        image: Image,
        times: Float[Array, "batch times"],
        position: Float[Array, "batch inputs"],
        training: bool = False,
    ) -> Image:
        return self.body(image, self.embed_times(times), self.embed_condition(position), training)

    def embed_times(self, times: Float[Array, "rows times"]) -> Modulation:
        return self._embed(times, "time")

    def embed_condition(self, position: Float[Array, "rows inputs"]) -> Modulation:
        return self._embed(position, "position")

    @nn.compact
    def body(
        self, image: Image, shifts: Modulation, scales: Modulation, training: bool = False
    ) -> Image:
        w, dtype = self.width, self.dtype
        unit = partial(ConvUnit, dtype=dtype, folded=self.folded, training=training)
        conv = partial(Conv, dtype=dtype, kernel_init=KERNEL_INIT)
        group_norm = partial(GroupNorm, 8, dtype)

        def units(x: Image, count: int, features: int, name: str) -> Image:
            for number in range(count):
                x = unit(features, name=f"{name}_{number}")(x)
            return x

        # Two poolings need sides that 4 divides.
        _, height, width, planes = image.shape
        padded = jnp.pad(image, ((0, 0), (0, -height % 4), (0, -width % 4), (0, 0)))

        first = unit(w, name="stem_0")(padded)
        stem = (first + unit(w, name="stem_1")(first)) / float(np.sqrt(2))
        down1 = _max_pool(units(stem, 2, w, "down1"))
        down2 = _max_pool(units(down1, 2, 2 * w, "down2"))

        x = gelu(down2.mean(axis=(1, 2), keepdims=True))
        x = Upsample(2 * w, (down2.shape[1], down2.shape[2]), dtype, name="bottleneck")(x)
        x = nn.relu(group_norm(name="bottleneck_norm")(x))

        for name, skip, scale, shift in zip(RISING, (down2, down1), scales, shifts, strict=True):
            x = jnp.concatenate([scale * x + shift, skip], axis=-1)  # eq. 6
            x = units(Upsample(w, (2, 2), dtype, name=name)(x), 4, w, name)

        x = conv(w, name="head")(x, stem)
        x = conv(planes, name="output")(nn.relu(group_norm(name="head_norm")(x)))
        return x[:, :height, :width].astype(jnp.float32)

    @nn.compact
    def _embed(self, values: Float[Array, "rows inputs"], what: str) -> Modulation:
        """The first layer is exact: bfloat16 would round positions to 1/256 of the site."""

        def for_stage(stage: str, features: int) -> Image:
            dense = partial(nn.Dense, features, kernel_init=KERNEL_INIT)
            hidden = gelu(dense(precision="highest", name=f"{stage}_{what}_0")(values))
            return dense(dtype=self.dtype, name=f"{stage}_{what}_1")(hidden)[:, None, None]

        return tuple(map(for_stage, RISING, (2 * self.width, self.width)))


def _max_pool(x: Image) -> Image:
    batch, height, width, features = x.shape
    x = x.reshape(batch, height // 2, 2, width // 2, 2, features)
    x = jnp.maximum(x[:, :, 0], x[:, :, 1])
    return jnp.maximum(x[:, :, :, 0], x[:, :, :, 1])
