"""The default site network: it weighs a position's neighbours, and says how to change their paths.

It sees only ratios and angles, so one set of weights suits any site, scale and panel.
"""

import flax.linen as nn
from jaxtyping import Array, Float

NEIGHBOUR_OUTPUTS = 3
PATH_OUTPUTS = 8


class PathModule(nn.Module):
    width: int

    def setup(self) -> None:
        self.for_neighbours = _Head(self.width, NEIGHBOUR_OUTPUTS)
        self.for_paths = _Head(self.width, PATH_OUTPUTS)

    def __call__(self, of_neighbours: Array, of_paths: Array) -> tuple[Array, Array]:
        return self.neighbours(of_neighbours), self.paths(of_paths)

    def neighbours(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch 3"]:
        return self.for_neighbours(features)

    def paths(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch 8"]:
        return self.for_paths(features)


class _Head(nn.Module):
    """Starts at zero, where the model is a plain distance-weighted one."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch outputs"]:
        x = features.reshape(-1, features.shape[-1])
        for _ in range(2):
            x = nn.relu(nn.Dense(self.width)(x))
        x = nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(x)
        return x.reshape(*features.shape[:-1], self.outputs)
