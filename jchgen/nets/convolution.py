"""3×3 convolution with zero padding, in the form that is fastest on this device.

A kernel is first laid out, which sampling does once. Its layout then says how it is applied.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jchgen.base.devices import on_cpu
from jchgen.nets import winograd
from jchgen.nets.winograd import Image

# With fewer inputs or outputs, Winograd's transforms cost more than they save.
FEWEST_TILED_FEATURES = 24
# A GPU's tensor cores take features in eights, and XLA would pad the kernel at every call.
ALIGNMENT = 8


def lay_out(
    kernel: Float[Any, "3 3 inputs outputs"], images: Sequence[Image], dtype: Any
) -> list[Any]:
    """For the features of `images` side by side. A NumPy kernel gives NumPy arrays.

    A CPU takes each image on its own, so that one core need not wait for the other's.
    """
    kernel, (_, height, width, _) = kernel.astype(dtype), images[0].shape
    ends = np.cumsum([image.shape[-1] for image in images]) if on_cpu() else [kernel.shape[2]]
    parts = (kernel[:, :, start:end] for start, end in zip([0, *ends], ends, strict=False))
    return [_layout(part, height, width) for part in parts]


def convolve(images: Sequence[Image], kernels: list[Any], training: bool) -> Image:
    if len(kernels) < len(images):
        images = [jnp.concatenate(images, axis=-1)]
    first, *others = (_apply(*pair, training) for pair in zip(images, kernels, strict=True))
    return sum(others, first)


def per_pixel(x: Image, matrix: Float[Array, "inputs outputs"]) -> Image:
    return (x.reshape(-1, len(matrix)) @ matrix).reshape(*x.shape[:-1], -1)


def _layout(kernel: Float[Any, "3 3 inputs outputs"], height: int, width: int) -> dict[str, Any]:
    inputs, outputs = kernel.shape[2:]
    if not on_cpu() and min(inputs, outputs) >= ALIGNMENT:
        spare = (0, 0), (0, 0), (0, -inputs % ALIGNMENT), (0, 0)
        return {"OHWI": kernel.__array_namespace__().pad(kernel, spare).transpose(3, 0, 1, 2)}
    if kernel.dtype == jnp.float32 and min(inputs, outputs) >= FEWEST_TILED_FEATURES:
        return {"tiled": winograd.transform(kernel, height, width)}
    # Plain products. Inside a loop, XLA's own CPU convolution and its gradient are very slow.
    if inputs > 9 * outputs:
        return {"taps": kernel.transpose(2, 0, 1, 3).reshape(inputs, -1)}
    return {"patches": kernel.reshape(-1, outputs)}


def _apply(x: Image, layout: dict[str, Any], training: bool) -> Image:
    ((form, kernel),) = layout.items()
    if form == "tiled":
        return winograd.convolve(x, kernel, training)
    if form == "patches":
        return per_pixel(jnp.concatenate([_shifted(x, tap) for tap in range(9)], axis=-1), kernel)
    if form == "taps":
        taps = jnp.split(per_pixel(x, kernel).astype(jnp.float32), 9, axis=-1)
        return sum(map(_shifted, taps, range(9)), jnp.zeros_like(taps[0])).astype(x.dtype)
    x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, kernel.shape[-1] - x.shape[-1])))
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", None, None, ("NHWC", form, "NHWC")
    )


def _shifted(x: Image, tap: int) -> Image:
    """What that tap of the kernel sees."""
    row, column = divmod(tap, 3)
    rims = (0, 0, 0), (1 - row, row - 1, 0), (1 - column, column - 1, 0), (0, 0, 0)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), rims)
