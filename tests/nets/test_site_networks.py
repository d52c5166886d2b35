import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jchgen.nets.layers import prepared
from jchgen.nets.mlp import Mlp
from jchgen.nets.unet import UNet, Upsample


def inputs(height, width, batch=3):
    rng = np.random.default_rng(0)
    shapes = ((batch, height, width, 2), (batch, 1), (batch, 3))
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def random_variables(module, arguments):
    """Nothing at its initial 0 or 1, which would hide mistakes."""
    rng = np.random.default_rng(1)

    def fill(path, leaf):
        if leaf.ndim == 1:
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        return (rng.normal(size=leaf.shape) / np.prod(leaf.shape[:-1]) ** 0.5).astype(np.float32)

    return jax.tree.map_with_path(fill, jax.eval_shape(module.init, jax.random.key(0), *arguments))


def test_the_unet_has_the_papers_parameters_less_its_unused_layer():
    shapes = jax.eval_shape(UNet().build(jnp.float32).init, jax.random.key(0), *inputs(4, 32))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == 15_563_522 - 1_024


@pytest.mark.parametrize("network", [UNet(8), Mlp(16)])
@pytest.mark.parametrize("size", [(1, 1), (1, 16), (3, 15), (8, 64), (4, 256)])
def test_any_panel_size_keeps_its_shape(network, size):
    arguments = inputs(*size)
    output, _ = jax.eval_shape(
        network.build(jnp.bfloat16).init_with_output, jax.random.key(0), *arguments
    )
    assert (output.shape, output.dtype) == (arguments[0].shape, jnp.float32)


def test_the_sampling_unet_is_the_same_function_without_batch_norm():
    network, arguments = UNet(8), inputs(3, 15)
    module = network.build(jnp.float32)
    variables = random_variables(module, arguments)
    folded = network.build(jnp.float32, folded=True)
    weights = prepared(folded, network.fold(variables), *arguments)
    assert "batch_stats" not in weights
    expected = jax.jit(module.apply)(variables, *arguments)
    np.testing.assert_allclose(jax.jit(folded.apply)(weights, *arguments), expected, atol=2e-4)


@pytest.mark.parametrize("network", [UNet(8), Mlp(32)])
def test_bfloat16_stays_near_float32(network):
    arguments = inputs(4, 8)
    variables = random_variables(network.build(jnp.float32), arguments)
    exact, rounded = (
        jax.jit(network.build(dtype).apply)(variables, *arguments)
        for dtype in (jnp.float32, jnp.bfloat16)
    )
    assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.03


def test_upsampling_is_a_transposed_convolution():
    module, image = Upsample(5, (2, 3), jnp.float32), inputs(2, 4)[0]
    variables = random_variables(module, [image])
    kernel = variables["params"]["kernel"].reshape(2, 2, 3, 5).transpose(1, 2, 3, 0)
    expected = jax.lax.conv_transpose(image, kernel, (2, 3), "VALID", transpose_kernel=True)
    np.testing.assert_allclose(
        module.apply(variables, image), expected + variables["params"]["bias"], atol=1e-5
    )
