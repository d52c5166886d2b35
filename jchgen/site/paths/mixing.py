"""From a position's neighbours to a channel: choose one, move its paths, and fade them afresh."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from jchgen.data.split import SAME_PLACE_M
from jchgen.radio.extraction import apertures, from_pairs
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, response
from jchgen.site.paths.atlas import AMPLITUDE, BELONGS, Users
from jchgen.site.paths.image_sources import ImageSources, frequencies_from

Head = Callable[[Array], Array]

DISTANCE_POWER = 2.5
NEIGHBOUR_FEATURES = 19
PATH_FEATURES = 42
NOISE_PER_PATH = 6


class View(NamedTuple):
    """What a position sees of each of its neighbours."""

    features: Float[Array, "batch neighbours features"]
    log_weights: Float[Array, "batch neighbours"]
    gain_db: Float[Array, "batch neighbours"]
    """That of a channel that is made from each."""
    source_shares: Float[Array, "batch sources"]
    """The weighted mean."""


def view(head: Head, sources: ImageSources, place: Float[Array, "batch 3"], near: Users) -> View:
    offset = place[:, None] - near.place
    distance = _length(offset) + SAME_PLACE_M
    softened = distance + 0.3 * distance.mean(axis=1, keepdims=True)
    spacing = jax.lax.rsqrt(jnp.mean(softened**-2, axis=1, keepdims=True))
    step, reach = offset / spacing[..., None], distance / spacing
    plain = jax.nn.softmax(-2 * jnp.log(reach + 0.1))

    def agreed(values: Array) -> Array:
        """The mean over the neighbours, by distance."""
        return jnp.sum(
            values * plain.reshape(plain.shape + (1,) * (values.ndim - 2)), axis=1, keepdims=True
        )

    def along_and_across(ray: Float[Array, "batch neighbours 3"]) -> list[Array]:
        """Shadows run along rays, so a step across one changes more."""
        unit = ray[..., :2] / (_length(ray[..., :2])[..., None] + SAME_PLACE_M)
        along = unit[..., 0] * step[..., 0] + unit[..., 1] * step[..., 1]
        across = abs(unit[..., 0] * step[..., 1] - unit[..., 1] * step[..., 0])
        turn = across * spacing / (_length(ray) + spacing)
        return [jnp.tanh(along / 2), jnp.tanh(across / 2), jnp.log(turn + 0.01) / 2 + 1]

    places = jnp.asarray(sources.places)
    from_source = near.place - places[near.source[..., 0]]
    on_the_crowded_side = jnp.tanh(jnp.sum(step * agreed(step), -1))
    apart = sum((step[:, :, None, axis] - step[:, None, :, axis]) ** 2 for axis in range(3))
    crowding = jnp.log(jnp.sum(jnp.reciprocal(1 + 2 * apart), -1)) - 1
    usual_beams = 2 * jnp.sum(near.signature * agreed(near.signature), -1) - 1
    usual_sources = 2 * jnp.sum(jnp.sqrt(near.source_shares * agreed(near.source_shares)), -1) - 1
    from_main_source = near.source_shares[..., 0]
    gain_gap = (near.gain_db - agreed(near.gain_db)) / 10
    # Each is about 1 in size. The shipped weights depend on their order and scale.
    columns = jnp.broadcast_arrays(
        jnp.log(reach + 0.05),
        2 * plain,
        on_the_crowded_side,
        crowding,
        *along_and_across(from_source),
        *along_and_across(near.place - places[None, :1]),
        usual_beams,
        agreed(usual_beams),
        usual_sources,
        from_main_source,
        from_main_source - agreed(from_main_source),
        jnp.tanh(gain_gap),
        jnp.tanh(agreed(abs(gain_gap))),
        near.traits[..., 0, AMPLITUDE],
        near.traits[..., 0, BELONGS],
    )
    features = jnp.stack(columns, axis=-1)
    choice, for_gain, blend = jnp.moveaxis(head(features), -1, 0)
    log_weights = jax.nn.log_softmax(2 * choice - DISTANCE_POWER * jnp.log(reach + 0.02))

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
    return View(features, log_weights, gain, shares)


class Changes(NamedTuple):
    frequencies: Float[Array, "batch paths 4"]
    blur: Float[Array, "batch paths 4"]
    log_amplitude: Float[Array, "batch paths"]
    fading: Float[Array, "batch paths"]
    scramble: Float[Array, "batch paths"]
    """The share of a full turn over which the phase is drawn."""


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
    of_path = [
        user.traits,
        jnp.log(abs(shift) * resolution + 0.03) / 2 + 1,
        jnp.sqrt(jnp.stack([own, common], axis=-1)),
        jnp.log((common + 0.01) / (own + 0.01))[..., None] / 2,
        jnp.broadcast_to(features[:, None], (*own.shape, features.shape[-1])),
    ]
    ue_move, bs_move, ue_blur, bs_blur, row_blur, louder, fading, scramble = jnp.moveaxis(
        head(jnp.concatenate(of_path, axis=-1)), -1, 0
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


def channels(
    site: Site, user: Users, changed: Changes, noise: Float[Array, "batch paths noise"]
) -> Complex[Array, "batch ue bs"]:
    """At unit mean power. `noise` is uniform on [−1, 1]."""
    spread = np.float32(3**0.5) * noise  # to unit variance
    frequencies = changed.frequencies + changed.blur * spread[..., :4]
    size = jnp.exp(changed.log_amplitude + changed.fading * spread[..., 4])
    phase = np.pi * changed.scramble * noise[..., 5]
    factor = jax.lax.complex(size * jnp.cos(phase), size * jnp.sin(phase))
    paths = Paths.seen_at(frequencies, user.amplitudes * factor[..., None], site.panels)
    # What no path explains goes along with the strongest.
    turn = frequencies[:, :1] - user.frequencies[:, :1]
    alike = jnp.broadcast_to(factor[:, :1, None], user.amplitudes[:, :1].shape)
    along = response(Paths.seen_at(turn, alike, site.panels), site.panels)
    total = response(paths, site.panels) + from_pairs(site, user.rest) * along
    power = jnp.mean(total.real**2 + total.imag**2, axis=(1, 2), keepdims=True)
    return total * jax.lax.rsqrt(power + 1e-20)


def _length(vectors: Float[Array, "*batch axes"]) -> Float[Array, "*batch"]:
    return jnp.sqrt(sum(vectors[..., axis] ** 2 for axis in range(vectors.shape[-1])))
