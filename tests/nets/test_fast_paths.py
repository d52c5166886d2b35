"""Every device's form of a network is the plain Flax one, in values and in derivatives."""

from contextlib import ExitStack
from functools import partial
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.accelerators import as_if_on
from benchmarks.programs import random_variables
from jchgen.nets import attention_unet, conv_lstm, layers, unet
from jchgen.nets.layers import prepared


class Conv(nn.Module):
    features: int
    dtype: type
    kernel_init: object = nn.initializers.zeros

    def __call__(self, *images):
        y, bias = self.apart(*images)
        return y + bias

    @nn.compact
    def apart(self, *images):
        x = jnp.concatenate(images, axis=-1)
        kernel = self.param("kernel", self.kernel_init, (3, 3, x.shape[-1], self.features))
        y = jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        return y, self.param("bias", nn.initializers.zeros, (self.features,))


def plain_layers():
    def batch_norm(training, name):
        norm = nn.BatchNorm(not training, momentum=0.9, epsilon=1e-5, name=name)
        return lambda x, bias: norm(x + bias)

    def group_norm(groups, dtype, name=None):
        return nn.GroupNorm(groups, epsilon=1e-5, name=name)

    def gated(cell, gates, bias):
        admit, keep, emit, candidate = jnp.split(gates + bias, 4, axis=-1)
        cell = nn.sigmoid(keep) * cell + nn.sigmoid(admit) * jnp.tanh(candidate)
        return cell, nn.sigmoid(emit) * jnp.tanh(cell)

    stack = ExitStack()
    for module, swaps in {
        unet: {
            "BatchNorm": batch_norm,
            "GroupNorm": group_norm,
            "gelu": partial(nn.gelu, approximate=False),
            "_max_pool": lambda x: nn.max_pool(x, (2, 2), (2, 2)),
        },
        conv_lstm: {"GroupNorm": group_norm, "_gated": gated},
        attention_unet: {
            "group_norm": partial(group_norm, 8),
            "ConvTranspose": lambda features, _: nn.ConvTranspose(features, (4, 4), (2, 2)),
        },
    }.items():
        stack.enter_context(mock.patch.multiple(module, Conv=Conv, **swaps))
    return stack


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def distance(ours, theirs):
    ours, theirs = (np.concatenate([*map(np.ravel, jax.tree.leaves(x))]) for x in (ours, theirs))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def values_and_gradients(apply, variables, inputs):
    def loss(params, inputs):
        outputs = apply(variables | {"params": params}, *inputs)
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(outputs)), outputs

    gradients, outputs = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(variables["params"], inputs)
    return outputs, *gradients


@pytest.mark.parametrize(
    ("backend", "size", "features", "forms"),
    [
        *(
            ("cpu", size, (24, 25), {"tiled"})
            for size in [
                (1, 1),
                (1, 9),
                (2, 2),
                (2, 16),
                (3, 4),
                (4, 32),
                (7, 5),
                (4, 64),
                (6, 65),
                (9, 65),
            ]
        ),
        ("cpu", (3, 5), (2, 24, 30), {"patches", "tiled"}),
        ("cpu", (1, 5), (40, 2), {"taps"}),
        ("gpu", (3, 5), (2, 24, 30), {"OHWI"}),
        ("gpu", (3, 1), (2, 8), {"patches"}),
    ],
)
def test_a_convolution(backend, size, features, forms):
    """`features` are those of each image, and then of the output."""
    images = normal(*((2, *size, count) for count in features[:-1]))
    ours, plain = layers.Conv(features[-1], jnp.float32), Conv(features[-1], jnp.float32)
    variables = random_variables(lambda key: plain.init(key, *images))

    def everything(module):
        tangent = jax.jit(lambda: jax.jvp(partial(module.apply, variables), images, images)[1])()
        return *values_and_gradients(module.apply, variables, images), tangent

    expected = everything(plain)
    with as_if_on(backend):
        assert max(map(distance, everything(ours), expected)) < 1e-4
        weights = prepared(ours, variables, *images)
    assert {form for layout in weights["params"]["prepared"] for form in layout} == forms
    row_by_row = jax.jit(jax.vmap(partial(ours.apply, weights)))(*(x[:, None] for x in images))
    assert distance(row_by_row, expected[0]) < 1e-4


class TwoFrames(conv_lstm.ConvLstm):
    def __call__(self, frame):
        return self.read(self.step(self.step(self.empty(frame), frame), -frame))


@pytest.mark.parametrize(
    ("module", "shapes", "options"),
    [
        pytest.param(
            unet.UNetModule(24, jnp.float32),
            [(3, 4, 16, 2), (3, 1), (3, 3)],
            {"training": True, "mutable": ["batch_stats"]},
            marks=pytest.mark.slow,
        ),
        (TwoFrames(24, jnp.float32), [(2, 3, 5, 2)], {}),
        pytest.param(
            attention_unet.AttentionUNet(16, jnp.float32),
            [(2, 3, 4, 2), (2, 2), (2, 3, 4, 8)],
            {},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["U-Net", "ConvLSTM", "attention U-Net"],
)
def test_a_network_on_each_device(module, shapes, options):
    inputs = normal(*shapes)
    variables = random_variables(lambda key: module.init(key, *inputs))
    with plain_layers():
        trained = values_and_gradients(partial(module.apply, **options), variables, inputs)
        sampled = jax.jit(lambda *x: module.apply(*x))(variables, *inputs)

    sampler, stored = module, variables
    if "batch_stats" in variables:
        sampler, stored = module.clone(folded=True), unet.UNet().fold(variables)
    for backend in ("cpu", "gpu"):
        with as_if_on(backend):
            ours = values_and_gradients(partial(module.apply, **options), variables, inputs)
            assert max(map(distance, ours, trained)) < 1e-3
            weights = prepared(sampler, stored, *inputs)
            assert distance(jax.jit(lambda *x: sampler.apply(*x))(weights, *inputs), sampled) < 2e-4

    with as_if_on("gpu"):
        rounding = sampler.clone(dtype=jnp.bfloat16)
        weights = prepared(rounding, stored, *inputs)
        assert 0 < distance(jax.jit(rounding.apply)(weights, *inputs), sampled) < 0.05
