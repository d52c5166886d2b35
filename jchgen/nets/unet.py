"""The site paper's U-Net (its section III): 15,562,498 parameters on a 4×32 beamspace."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from annotated_types import MultipleOf
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float
from tyro.conf import Suppress

from jchgen.base.devices import on_cpu
from jchgen.base.settings import Count
from jchgen.nets import winograd

Image = Float[Array, "batch height width features"]

# PyTorch's defaults, which the paper's model has.
EPSILON = 1e-5
MOMENTUM = 0.9
KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
# The wide layers at full resolution, which are four fifths of the work.
TILED_LAYERS = ("stem_1", "down1_0", "down1_1", "up2_0", "up2_1", "up2_2", "up2_3", "head")
gelu = partial(nn.gelu, approximate=False)


@dataclass(frozen=True)
class UNet:
    kind: Suppress[Literal["unet"]] = field(default="unet", kw_only=True)

    width: Annotated[Count, MultipleOf(8)] = 256
    """Features at full resolution; a multiple of 8."""

    def build(self, dtype: Any) -> nn.Module:
        return UNetModule(self.width, dtype)

    def activations(self, image_shape: tuple[int, ...]) -> int:
        """Values per sample in the widest layer."""
        return 2 * self.width * max(image_shape[0], 4) * max(image_shape[1], 4)

    def for_sampling(self, variables: Any, dtype: Any) -> tuple[nn.Module, Any]:
        """The same function, with each batch norm folded into the convolution before it."""
        params = flatten_dict(variables["params"])
        statistics = flatten_dict(variables["batch_stats"])
        for unit in {path[:-2] for path in statistics}:
            norm, kernel, bias = (*unit, "norm"), (*unit, "conv", "kernel"), (*unit, "conv", "bias")
            gain = params.pop((*norm, "scale")) / (statistics[*norm, "var"] + EPSILON) ** 0.5
            offset = params.pop((*norm, "bias")) - gain * statistics[*norm, "mean"]
            params[kernel], params[bias] = params[kernel] * gain, params[bias] * gain + offset
        if tiled := on_cpu() and dtype == jnp.float32:
            for path in params:
                if path[0] in TILED_LAYERS and path[-1] == "kernel":
                    params[path] = winograd.transformed(params[path])
        module = UNetModule(self.width, dtype, folded=True, tiled=tiled)
        return module, {"params": unflatten_dict(params)}


def _conv(features: int, dtype: Any, name: str, tiled: bool = False) -> nn.Conv:
    conv = partial(nn.Conv, features, dtype=dtype, kernel_init=KERNEL_INIT, name=name)
    if tiled:
        return conv((winograd.PATCH, winograd.PATCH), conv_general_dilated=winograd.convolve)
    return conv((3, 3))


class ConvUnit(nn.Module):
    """3×3 convolution, batch norm, GELU: half of one of the paper's blocks."""

    features: int
    dtype: Any
    folded: bool
    tiled: bool
    training: bool

    @nn.compact
    def __call__(self, x: Image) -> Image:
        x = _conv(self.features, self.dtype, "conv", self.tiled and self.name in TILED_LAYERS)(x)
        if not self.folded:
            norm = partial(nn.BatchNorm, momentum=MOMENTUM, epsilon=EPSILON, dtype=self.dtype)
            x = norm(use_running_average=not self.training, name="norm")(x)
        return gelu(x)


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
        patches = x.astype(self.dtype) @ kernel.astype(self.dtype)
        patches = patches.reshape(batch, height, width, rows, columns, -1).swapaxes(2, 3)
        image = patches.reshape(batch, height * rows, width * columns, -1)
        return image + bias.astype(self.dtype)[None, None, None]


class UNetModule(nn.Module):
    width: int
    dtype: Any
    folded: bool = False
    tiled: bool = False

    @nn.compact
    def __call__(
        self,
        image: Image,
        times: Float[Array, "batch times"],
        position: Float[Array, "batch inputs"],
        training: bool = False,
    ) -> Image:
        w, dtype = self.width, self.dtype
        unit = partial(
            ConvUnit, dtype=dtype, folded=self.folded, tiled=self.tiled, training=training
        )
        group_norm = partial(nn.GroupNorm, 8, epsilon=EPSILON, dtype=dtype)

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

        for name, skip in (("up1", down2), ("up2", down1)):
            scale = self._embed(position, x.shape[-1], f"{name}_position")
            shift = self._embed(times, x.shape[-1], f"{name}_time")
            x = jnp.concatenate([scale * x + shift, skip], axis=-1)  # eq. 6
            x = units(Upsample(w, (2, 2), dtype, name=name)(x), 4, w, name)

        x = _conv(w, dtype, "head", self.tiled)(jnp.concatenate([x, stem], axis=-1))
        x = _conv(planes, dtype, "output")(nn.relu(group_norm(name="head_norm")(x)))
        return x[:, :height, :width].astype(jnp.float32)

    def _embed(self, values: Float[Array, "batch inputs"], features: int, name: str) -> Image:
        """The first layer is exact: bfloat16 would round positions to 1/256 of the site."""
        dense = partial(nn.Dense, features, kernel_init=KERNEL_INIT)
        hidden = gelu(dense(precision="highest", name=f"{name}_0")(values))
        return dense(dtype=self.dtype, name=f"{name}_1")(hidden)[:, None, None]


def _max_pool(x: Image) -> Image:
    batch, height, width, features = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, features).max(axis=(2, 4))
