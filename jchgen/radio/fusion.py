"""Keeps XLA from computing an array anew in each kernel that reads it."""

from functools import partial
from typing import Any

import numpy as np


def stored(values: Any) -> Any:
    """An array or a tuple. On a CPU, XLA fuses through a barrier, but not into a branch."""
    one = values[0] if isinstance(values, tuple) else values
    if one.__array_namespace__() is np:
        return values
    from jax import lax, tree

    def branch(values: Any) -> Any:
        first = one.real.ravel()[:1].sum()
        spoilt = partial(tree.map, lambda x: x * np.inf)
        return lax.cond(first == np.inf, spoilt, lambda x: x, values)

    return lax.platform_dependent(values, cpu=branch, default=lambda x: x)
