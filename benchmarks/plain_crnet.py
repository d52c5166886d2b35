"""CRNet's layer as XLA's convolution and a textbook batch norm, to check and time ours against."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jchgen.nets.crnet import EPSILON, MOMENTUM, ConvNorm, Maps


class PlainConvNorm(ConvNorm):
    @nn.compact
    def __call__(self, x: Maps, training: bool) -> Maps:
        shape = (*self.kernel, x.shape[1], self.features)
        kernel = self.param("kernel", nn.initializers.xavier_uniform(), shape)
        layout = ("NHWC", "HWIO", "NHWC")  # XLA's own; the transposes between layers cancel
        y = jax.lax.conv_general_dilated(
            x.transpose(3, 0, 2, 1), kernel, (1, 1), "SAME", dimension_numbers=layout
        )
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))

        def statistic(name: str, of_batch: Array) -> Array:
            kept = self.variable("batch_stats", name, jnp.ones, self.features)
            if training:
                kept.value = MOMENTUM * kept.value + (1 - MOMENTUM) * of_batch
            return of_batch if training else kept.value

        mean, variance = (
            statistic("mean", y.mean((0, 1, 2))),
            statistic("variance", y.var((0, 1, 2))),
        )
        return ((y - mean) * scale / jnp.sqrt(variance + EPSILON) + bias).transpose(1, 3, 2, 0)
