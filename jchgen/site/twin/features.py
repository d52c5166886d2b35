"""What the path network sees. Each feature is about 1 in size, at any site, scale and panel.

The shipped weights and stored atlases depend on the order and the scale of the fields. Four values
are for the four spatial frequencies: the UE's columns and rows, then the BS's.
"""

from typing import Any, NamedTuple

import chex
from jaxtyping import Float

OfPath = Float[Any, "users paths"]
OfNeighbour = Float[Any, "batch neighbours"]


class Traits(NamedTuple):
    """Of a training user's path. A share is one of the user's power."""

    log_share: OfPath
    amplitude: OfPath
    strongest_amplitude: OfPath
    belongs: OfPath
    """From 0 to 1: how well its image source explains it."""
    from_main_source: OfPath
    """The main source explains the most of the site. It is usually the BS."""
    source_amplitude: OfPath
    """Its image source's, over all users."""
    misfit: Float[Any, "users paths 4"]
    """From the path that its image source would give."""
    from_strongest: Float[Any, "users paths 4"]
    ue_weights: Float[Any, "users paths 2"]
    """How much the UE's columns and rows count in matching: 0 if UEs turn at random."""


class NeighbourFeatures(NamedTuple):
    """Of a training user, seen from a position. A step leads from the user to the position.

    Lengths are in the neighbours' spacing, and means are over the neighbours, by closeness.
    """

    log_distance: OfNeighbour
    closeness: OfNeighbour
    on_the_crowded_side: OfNeighbour
    crowding: OfNeighbour
    step_to_own_ray: Float[Any, "batch neighbours 3"]
    """Along and across the ray from its strongest path's source, and the angle that this turns."""
    step_to_main_ray: Float[Any, "batch neighbours 3"]
    """The same for the main source."""
    usual_beams: OfNeighbour
    """How like its beam powers are to the mean."""
    mean_usual_beams: OfNeighbour
    usual_sources: OfNeighbour
    """How like its image sources' shares are to the mean."""
    main_share: OfNeighbour
    main_share_over_mean: OfNeighbour
    gain_over_mean: OfNeighbour
    gain_spread: OfNeighbour
    strongest_amplitude: OfNeighbour
    strongest_belongs: OfNeighbour


class PathFeatures(NamedTuple):
    """Of a path of the chosen neighbour, on its way to the position."""

    traits: Float[Any, "batch paths traits"]
    log_shift: Float[Any, "batch paths 4"]
    """How far its image source would move it, in the panels' resolution."""
    own_source_amplitude: OfPath
    """Its image source's, at this user."""
    mean_source_amplitude: OfPath
    """The same, at all neighbours."""
    log_source_ratio: OfPath
    neighbour: Float[Any, "batch paths neighbour_features"]


WIDTHS = {Traits: 16, NeighbourFeatures: 19, PathFeatures: 42}
# Columns of the stacked traits. Only fields of one column come before them.
AMPLITUDE, BELONGS = map(Traits._fields.index, ("amplitude", "belongs"))
UE_WEIGHTS = slice(-2, None)


def stacked(
    features: Traits | NeighbourFeatures | PathFeatures,
) -> Float[Any, "rows items features"]:
    """The fields side by side, in NumPy or in JAX. Any but the first may have axes of length 1."""
    xp, shape = features[0].__array_namespace__(), features[0].shape[:2]
    blocks = (x[..., None] if x.ndim == 2 else x for x in features)
    columns = xp.concatenate([xp.broadcast_to(x, (*shape, x.shape[2])) for x in blocks], axis=2)
    chex.assert_axis_dimension(columns, 2, WIDTHS[type(features)])
    return columns
