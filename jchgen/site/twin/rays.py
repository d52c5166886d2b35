"""The ray from a path's source to any position.

After any number of reflections, a path comes from an image source: a point. If an edge has
diffracted it too, it comes from that edge's image: a line, which it reached after some way. Either
gives its length at any position, and so its delay, its direction and the phase of its carrier.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

# In a distance, the square of a step along a path's ray counts this much.
ALONG_THE_RAY = 0.1


class Source(NamedTuple):
    place: Float[Any, "*paths 3"]
    """In metres from the path's user. Of an edge, the point abreast of the image source."""
    axis: Float[Any, "*paths 3"]
    """The edge's direction."""
    before: Float[Any, "*paths"]
    """Metres from the image source to the edge's line. 0: there is no edge."""


class Ray(NamedTuple):
    longer: Float[Any, "*paths"]
    """Metres, over the length at the path's user."""
    towards: Float[Any, "*paths 3"]
    """The direction from which it arrives."""
    spreading: Float[Any, "*paths"]
    """Its amplitude, over that at the path's user."""
    reach: Float[Any, "*paths"]
    """Metres to the edge, or to the image source if there is none."""


def ray_at(source: Source, step: Float[Array, "*paths 3"]) -> Ray:
    """At `step` metres from the path's user. Lengths are never subtracted, so float32 is enough."""
    place, axis, before = source
    height, rise = dot(place, axis), dot(step, axis)
    foot, aside = place - height[..., None] * axis, step - rise[..., None] * axis
    was, now = (jnp.sqrt(dot(x, x) + 1e-6) for x in (foot, foot - aside))
    length_was = jnp.sqrt((was + before) ** 2 + height**2)
    length = jnp.sqrt((now + before) ** 2 + (height - rise) ** 2)
    wider = dot(aside, aside - 2 * foot) / (was + now)
    squares = wider * (was + now + 2 * before) + rise * (rise - 2 * height)
    towards = (foot - aside) * (1 + before / now)[..., None] + (height - rise)[..., None] * axis
    reach_was, reach = length_was * was / (was + before), length * now / (now + before)
    return Ray(
        squares / (length_was + length),
        towards / length[..., None],
        jnp.sqrt(length_was / length * reach_was / reach),
        reach,
    )


def dot(a: Float[Array, "*batch 3"], b: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]
