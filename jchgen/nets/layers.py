"""Flax's layers in faster forms, with the same parameters, and the weights that sampling takes."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from jchgen.base.devices import on_cpu
from jchgen.nets import convolution
from jchgen.nets.convolution import Image

EPSILON = 1e-5  # of the norms: PyTorch's, which both papers use


class Conv(nn.Module):
    """`nn.Conv` with a 3×3 kernel, of the features of one or more images side by side."""

    features: int
    dtype: Any
    kernel_init: Callable[..., Array] = nn.linear.default_kernel_init
    side: ClassVar[int] = 3

    def __call__(self, *images: Image) -> Image:
        y, bias = self.apart(*images)
        return y + bias.astype(self.dtype)[None, None, None]

    @nn.compact
    def apart(self, *images: Image) -> tuple[Image, Float[Array, " features"]]:
        """The convolution and the bias, for a caller that can spare a pass over the image."""
        if ready := self.has_variable("params", "prepared"):
            kernels: Any = self.get_variable("params", "prepared")
        else:
            shape = self.side, self.side, sum(x.shape[-1] for x in images), self.features
            kernels = self.lay_out(self.param("kernel", self.kernel_init, shape), images)
        y = convolution.convolve([x.astype(self.dtype) for x in images], kernels, not ready)
        return y, self.param("bias", nn.initializers.zeros, (self.features,))

    @nn.nowrap
    def lay_out(self, kernel: Float[Any, "3 3 inputs outputs"], images: Sequence[Image]) -> Any:
        return convolution.lay_out(kernel, images, self.dtype)


class ConvTranspose(Conv):
    """`nn.ConvTranspose` with a 4×4 kernel and a stride of 2.

    It is one 3×3 convolution for each of an input's four pixels, where XLA's own would spread the
    input out with zeros.
    """

    side: ClassVar[int] = 4

    def __call__(self, *images: Image) -> Image:
        y, bias = self.apart(*images)
        batch, height, width, _ = y.shape
        y = y.reshape(batch, height, width, 2, 2, -1).swapaxes(2, 3)
        return y.reshape(batch, 2 * height, 2 * width, -1) + bias.astype(y.dtype)[None, None, None]

    @nn.nowrap
    def lay_out(self, kernel: Float[Any, "4 4 inputs outputs"], images: Sequence[Image]) -> Any:
        xp = kernel.__array_namespace__()
        rimmed = xp.pad(kernel, ((1, 1), (1, 1), (0, 0), (0, 0)))
        each = [rimmed[row::2, column::2] for row in (1, 0) for column in (1, 0)]
        return super().lay_out(xp.concat(each, axis=-1), images)


class GroupNorm(nn.Module):
    """`nn.GroupNorm`, with statistics for each feature, which a CPU's vector units can apply."""

    groups: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Image) -> Image:
        features = x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (features,))[None]
        bias = self.param("bias", nn.initializers.zeros, (features,))[None]
        x, size = x.astype(jnp.float32), features // self.groups
        moments = jnp.concatenate([x.mean(axis=(1, 2)), (x * x).mean(axis=(1, 2))])
        if on_cpu():  # a product is not fused, so the last line's loop indexes no groups
            pooling = np.kron(np.eye(self.groups), np.ones((size, size))).astype(np.float32) / size
            moments = jnp.matmul(moments, pooling, precision="highest")
        else:
            moments = moments.reshape(len(moments), -1, size).mean(axis=-1).repeat(size, axis=1)
        mean, square = jnp.split(moments, 2)
        gain = scale * jax.lax.rsqrt(jnp.maximum(square - mean**2, 0) + EPSILON)
        return (x * gain[:, None, None] + (bias - gain * mean)[:, None, None]).astype(self.dtype)


def prepared(module: nn.Module, variables: Any, *example: Any, **static: Any) -> Any:
    """`variables` as the layers take them for inputs like `example`, so no call converts them."""
    flat = flatten_dict(jax.device_get(variables["params"]))

    def convert(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        kernel, bias = (*layer.path, "kernel"), (*layer.path, "bias")
        if kernel in flat and layer.dtype is not None:
            flat[bias] = flat[bias].astype(layer.dtype)
            if isinstance(layer, Conv):
                flat[*layer.path, "prepared"] = layer.lay_out(flat.pop(kernel), args)
            else:
                flat[kernel] = flat[kernel].astype(layer.dtype)
        return call(*args, **kwargs)

    with nn.intercept_methods(convert):
        jax.eval_shape(lambda *inputs: module.apply(*inputs, **static), variables, *example)
    return {**variables, "params": unflatten_dict(flat)}
