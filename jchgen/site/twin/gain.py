"""A draw's gain, which varies as much as it is uncertain.

How much that is, a site learns from its training users: each is drawn from the others.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jchgen.methods.interface import Loss
from jchgen.training.step import Variables

AS_DRAWN = {"contrast": 1.0, "floor_db": 0.0, "slope": 0.0}
FIRST_GUESS = {"contrast": 1.0, "floor_db": 0.5, "slope": 0.3}


class Gain(NamedTuple):
    own_db: Float[Any, "*draws"]
    """Of the paths as they were drawn."""
    common_db: Float[Any, "*draws"]
    """The weighted mean of what the neighbours' would be here."""
    spread_db: Float[Any, "*draws"]
    """Their mean distance from that."""
    remoteness: Float[Any, "*draws"]
    noise: Float[Any, "*draws"]
    """Standard normal."""

    def drawn_db(self, params: dict[str, Any]) -> Float[Array, "*draws"]:
        doubt = params["floor_db"] + params["slope"] * self.spread_db
        contrast = (params["contrast"] - 1) * (self.own_db - self.common_db)
        return self.own_db + self.remoteness * (contrast + doubt * self.noise)


def pooled(
    weights: Float[Array, "batch neighbours"], gains_db: Float[Array, "batch neighbours"]
) -> tuple[Float[Array, " batch"], Float[Array, " batch"]]:
    """A `Gain`'s common and spread."""
    common = jnp.sum(weights * gains_db, axis=1)
    return common, jnp.sum(weights * abs(gains_db - common[:, None]), axis=1)


def loss(
    drawn: Gain,
    true_db: Float[Any, " users"],
    variables: Variables,
    key: PRNGKeyArray,
    batch: dict[str, Array],
) -> Loss:
    """The CRPS in dB of some of the users' draws, which are [users, draws]."""
    rows = jax.random.randint(key, batch["row"].shape, 0, len(true_db))
    draws, true = jax.tree.map(lambda x: jnp.asarray(x)[rows], (drawn, true_db))
    gains = draws.drawn_db(variables["params"])
    count = gains.shape[1]
    spread = abs(gains[:, :, None] - gains[:, None]).mean() * count / (count - 1)
    crps = abs(gains - true[:, None]).mean() - spread / 2
    return crps, ({"error": crps}, {})
