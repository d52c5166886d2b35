"""From a position's neighbours to a channel: choose one, move its paths, and fade them afresh."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from jchgen.data.places import SAME_PLACE_M
from jchgen.radio.extraction import apertures, from_pairs
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, response
from jchgen.radio.turns import phasor
from jchgen.site.site_map import Apart
from jchgen.site.twin.atlas import Users
from jchgen.site.twin.features import AMPLITUDE, BELONGS, NeighbourFeatures, PathFeatures, stacked
from jchgen.site.twin.image_sources import ImageSources, frequencies_from

Head = Callable[[Array], Array]

DISTANCE_POWER = 2.5
NOISE_PER_PATH = 6


class View(NamedTuple):
    """What a position sees of each of its neighbours."""

    features: Float[Array, "batch neighbours features"]
    """`NeighbourFeatures`, stacked."""
    log_weights: Float[Array, "batch neighbours"]
    """Each one's chance to be chosen."""
    gain_db: Float[Array, "batch neighbours"]
    """That of a channel that is made from each."""
    source_shares: Float[Array, "batch sources"]
    """The weighted mean."""
    distance: Float[Array, "batch neighbours"]
    moved_db: Float[Array, "batch neighbours"]
    """Each one's gain, carried to the position."""


def view(
    head: Head,
    sources: ImageSources,
    place: Float[Array, "batch 3"],
    near: Users,
    presence: Array | float = 1.0,
    apart: Apart = lambda offset: offset,
) -> View:
    """Weigh the users `near` each `place`, as [batch, neighbours], and carry their gains to it."""
    offset, origins = place[:, None] - near.place, jnp.asarray(sources.places)
    distance = _length(apart(offset)) + SAME_PLACE_M
    softened = distance + 0.3 * distance.mean(axis=1, keepdims=True)
    spacing = jax.lax.rsqrt(jnp.mean(softened**-2, axis=1, keepdims=True))
    step, reach = apart(offset) / spacing[..., None], distance / spacing
    from_source = near.place - origins[near.source[..., 0]]
    rays = from_source, near.place - origins[None, :1]
    features = stacked(_neighbour_features(near, step, reach, spacing, *rays, presence))
    choice, for_gain, blend = jnp.moveaxis(head(features), -1, 0)
    logits = 2 * choice - DISTANCE_POWER * jnp.log(reach + 0.02)
    log_weights = jax.nn.log_softmax(logits + jnp.log(presence))

    # Free-space loss from the strongest path's source, then a step towards the others' gains.
    def range_from(ray: Array) -> Array:
        return _length(ray) + distance

    moved_db = near.gain_db + 20 * jnp.log10(
        range_from(from_source) / range_from(from_source + offset)
    )
    weights = jax.nn.softmax(2 * for_gain + jax.lax.stop_gradient(log_weights))
    common_db = jnp.sum(weights * moved_db, 1)[:, None]
    gain = moved_db + jax.nn.sigmoid(2 * blend) * (common_db - moved_db)
    shares = jnp.sum(jax.lax.stop_gradient(jnp.exp(log_weights))[..., None] * near.source_shares, 1)
    return View(features, log_weights, gain, shares, distance, moved_db)


def _neighbour_features(
    near: Users,
    step: Float[Array, "batch neighbours 3"],
    reach: Float[Array, "batch neighbours"],
    spacing: Float[Array, "batch 1"],
    own_ray: Float[Array, "batch neighbours 3"],
    main_ray: Float[Array, "batch neighbours 3"],
    presence: Float[Array, "batch neighbours"] | float,
) -> NeighbourFeatures:
    """`step` and its length `reach` are in units of `spacing`, which is in metres like the rays."""
    closeness = jax.nn.softmax(-2 * jnp.log(reach + 0.1) + jnp.log(presence))

    def mean(values: Array) -> Array:
        weights = closeness.reshape(closeness.shape + (1,) * (values.ndim - 2))
        return jnp.sum(values * weights, axis=1, keepdims=True)

    def step_to(ray: Array) -> Array:
        """Shadows run along rays, so a step across one changes more."""
        unit = ray[..., :2] / (_length(ray[..., :2])[..., None] + SAME_PLACE_M)
        along = unit[..., 0] * step[..., 0] + unit[..., 1] * step[..., 1]
        across = abs(unit[..., 0] * step[..., 1] - unit[..., 1] * step[..., 0])
        log_turn = jnp.log(across * spacing / (_length(ray) + spacing) + 0.01)
        return jnp.stack([jnp.tanh(along / 2), jnp.tanh(across / 2), log_turn / 2 + 1], axis=-1)

    apart = sum((step[:, :, None, axis] - step[:, None, :, axis]) ** 2 for axis in range(3))
    crowd = jnp.broadcast_to(presence, reach.shape)[:, None] / (1 + 2 * apart)
    usual_beams = 2 * jnp.sum(near.signature * mean(near.signature), -1) - 1
    shares, gain_gap = near.source_shares, (near.gain_db - mean(near.gain_db)) / 10
    return NeighbourFeatures(
        log_distance=jnp.log(reach + 0.05),
        closeness=2 * closeness,
        on_the_crowded_side=jnp.tanh(jnp.sum(step * mean(step), -1)),
        crowding=jnp.log(jnp.sum(crowd, -1)) - 1,
        step_to_own_ray=step_to(own_ray),
        step_to_main_ray=step_to(main_ray),
        usual_beams=usual_beams,
        mean_usual_beams=mean(usual_beams),
        usual_sources=2 * jnp.sum(jnp.sqrt(shares * mean(shares)), -1) - 1,
        main_share=shares[..., 0],
        main_share_over_mean=shares[..., 0] - mean(shares[..., 0]),
        gain_over_mean=jnp.tanh(gain_gap),
        gain_spread=jnp.tanh(mean(abs(gain_gap))),
        strongest_amplitude=near.traits[..., 0, AMPLITUDE],
        strongest_belongs=near.traits[..., 0, BELONGS],
    )


class Changes(NamedTuple):
    frequencies: Float[Array, "batch paths 4"]
    blur: Float[Array, "batch paths 4"]
    """The standard deviation of `frequencies`, as `fading` is that of `log_amplitude`."""
    log_amplitude: Float[Array, "batch paths"]
    fading: Float[Array, "batch paths"]
    scramble: Float[Array, "batch paths"]
    """The share of a full turn over which the phase is drawn."""

    def scaled(self, share: Float[Array, "batch 1"]) -> "Changes":
        """All but the move along the source."""
        return Changes(
            self.frequencies, self.blur * share[..., None], *(x * share for x in self[2:])
        )


def changes(
    site: Site,
    head: Head,
    sources: ImageSources,
    place: Float[Array, "batch 3"],
    user: Users,
    features: Float[Array, "batch features"],
    source_shares: Float[Array, "batch sources"],
) -> Changes:
    """What becomes of one user's paths at `place`."""
    origin, axes = (jnp.asarray(part)[user.source] for part in sources)
    there, here = (frequencies_from(site, origin, axes, x[:, None]) for x in (user.place, place))
    resolution = np.maximum(apertures(site), 0.5).astype(np.float32)[None, None]
    shift = here - there
    own, common = (
        jnp.take_along_axis(shares, user.source, axis=1)
        for shares in (user.source_shares, source_shares)
    )
    of_path = PathFeatures(
        traits=user.traits,
        log_shift=jnp.log(abs(shift) * resolution + 0.03) / 2 + 1,
        own_source_amplitude=jnp.sqrt(own),
        mean_source_amplitude=jnp.sqrt(common),
        log_source_ratio=jnp.log((common + 0.01) / (own + 0.01)) / 2,
        neighbour=features[:, None],
    )
    ue_move, bs_move, ue_blur, bs_blur, row_blur, louder, fading, scramble = jnp.moveaxis(
        head(stacked(of_path)), -1, 0
    )
    # By these offsets, an untrained network follows a source that fits, and draws the phase.
    belongs = 6 * user.traits[..., BELONGS] - 1.5
    moves = jax.nn.sigmoid(
        2 * jnp.stack([ue_move, ue_move, bs_move, bs_move], -1) + belongs[..., None]
    )
    blur = jnp.stack([ue_blur, ue_blur, bs_blur, row_blur], axis=-1)
    return Changes(
        user.frequencies + moves * shift,
        jax.nn.softplus(2 * blur - 3) / resolution,
        2 * jnp.tanh(louder / 2),
        jax.nn.sigmoid(2 * fading - 2),
        jax.nn.sigmoid(2 * scramble + 3),
    )


def waves(
    site: Site,
    user: Users,
    changed: Changes,
    noise: Float[Array, "batch paths noise"],
    turned: Float[Array, "batch paths"] | float = 0.0,
) -> tuple[Paths, Complex[Array, "batch ue bs"]]:
    """The paths, and their channel with the user's rest. `noise` is uniform on [−1, 1]."""
    chex.assert_shape(noise, (*changed.fading.shape, NOISE_PER_PATH))
    spread = np.float32(3**0.5) * noise  # to unit variance
    frequencies = changed.frequencies + changed.blur * spread[..., :4]
    size = jnp.exp(changed.log_amplitude + changed.fading * spread[..., 4])
    factor = size * phasor(changed.scramble * noise[..., 5] / 2 + turned / (2 * np.pi))
    paths = Paths.seen_at(frequencies, user.amplitudes * factor[..., None], site.panels)
    # What no path explains goes along with the strongest.
    turn = frequencies[:, :1] - user.frequencies[:, :1]
    alike = jnp.broadcast_to(factor[:, :1, None], user.amplitudes[:, :1].shape)
    along = response(Paths.seen_at(turn, alike, site.panels), site.panels)
    return paths, response(paths, site.panels) + from_pairs(site, user.rest) * along


def to_unit_power(channels: Complex[Array, "batch ue bs"]) -> Float[Array, "batch 1 1"]:
    power = jnp.mean((channels * channels.conj()).real, axis=(1, 2), keepdims=True)
    return jax.lax.rsqrt(power + 1e-20)


def _length(vectors: Float[Array, "*batch axes"]) -> Float[Array, "*batch"]:
    return jnp.sqrt(sum(vectors[..., axis] ** 2 for axis in range(vectors.shape[-1])))
