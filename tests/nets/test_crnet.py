import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.plain_crnet import PlainConvNorm
from jchgen.nets.crnet import ConvNorm, CrNet


def test_it_has_the_papers_size():
    shapes = jax.eval_shape(CrNet().init, jax.random.key(0), jnp.zeros((1, 4, 32, 2)))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == 35_406


@pytest.mark.parametrize(
    ("kernel", "ue", "bs"),
    [
        ((3, 3), 4, 32),
        ((1, 9), 4, 32),
        ((1, 9), 1, 3),
        ((1, 9), 2, 70),
        ((3, 1), 3, 5),
        ((5, 5), 1, 6),
    ],
)
def test_a_layer_is_a_convolution_and_batch_norm(kernel, ue, bs):
    x, weights = np.random.default_rng(0).normal(0.3, size=(2, ue, 3, bs, 5)).astype("f4")
    variables = ConvNorm(3, kernel).init(jax.random.key(0), x, False)
    variables = jax.tree.map(lambda leaf: leaf + 0.2, variables)

    def everything(layer):
        def total(params, x):
            y, updated = layer.apply(variables | {"params": params}, x, True, mutable="batch_stats")
            return (y * weights).sum(), (y, updated, layer.apply(variables, x, False))

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))(variables["params"], x)

    ours, plain = (everything(kind(3, kernel)) for kind in (ConvNorm, PlainConvNorm))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), ours, plain)
