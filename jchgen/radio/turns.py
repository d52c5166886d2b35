"""Sines of angles in turns. In JAX's float32 they are a polynomial, which is faster than XLA's."""

import math
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from jchgen.radio.fusion import stored

# Taylor's, up to the 11th power. Over a quarter turn they err by 6e-8.
TERMS = [(-1) ** n * (2 * math.pi) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(6)]


def sine(turns: Float[Any, "*shape"]) -> Float[Any, "*shape"]:
    xp = turns.__array_namespace__()
    if xp is np or turns.dtype != np.float32:
        return xp.sin(2 * np.pi * turns)
    within = turns - xp.round(turns)
    folded = xp.where(abs(within) > 0.25, xp.copysign(0.5, within) - within, within)
    square, series = folded * folded, TERMS[-1]
    for term in TERMS[-2::-1]:
        series = series * square + term
    return folded * series


def cosine(turns: Float[Any, "*shape"]) -> Float[Any, "*shape"]:
    return sine(0.25 - abs(turns - turns.__array_namespace__().round(turns)))


def phasor(turns: Float[Any, "*shape"]) -> Complex[Any, "*shape"]:
    if (xp := turns.__array_namespace__()) is np:
        return xp.cos(phases := 2 * np.pi * turns) + 1j * xp.sin(phases)
    from jax import lax

    return lax.complex(*stored((cosine(turns), sine(turns))))  # XLA vectorises nothing complex
