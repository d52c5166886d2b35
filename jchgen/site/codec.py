"""Between the user's channels and positions and what the network sees."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jchgen.base.settings import NonNegative
from jchgen.data.dataset import ASSUMED_HEIGHT_M
from jchgen.data.places import SAME_PLACE_M
from jchgen.nets import SITE_WIDTH
from jchgen.radio.beamspace import to_antennas, to_beams
from jchgen.radio.panels import Site
from jchgen.radio.steering import direct_path, is_dominated
from jchgen.site.family import Channels, Local
from jchgen.site.neighbours import Lookup
from jchgen.site.site_map import SiteMap

Images = Float[Array, "batch ue bs 2"]
Condition = Float[Array, "batch inputs"]
"""A position and, where frames differ, ±1 for whether the image is in the direct path's."""


@dataclass(frozen=True)
class Representation:
    scale: Literal["peak", "power"] = "peak"
    """Divide each channel by its peak beam's magnitude, or bring its values to unit mean square."""
    direct_frame: bool = False
    """Learn a channel relative to the direct path, if that dominates it."""
    align_phase: bool = False
    """Turn each channel so that its peak beam is real, and draw the phase afresh in sampling."""
    jitter: NonNegative = 0.0
    """Noise on the positions in training, as a share of the local spacing of the samples."""


@dataclass(frozen=True, eq=False)
class Codec:
    site: Site
    site_map: SiteMap
    lookup: Lookup
    settings: Representation

    @property
    def image_shape(self) -> tuple[int, ...]:
        return *self.site.channel_shape, 2

    def encode(
        self, key: PRNGKeyArray, channels: Channels, local: Local
    ) -> tuple[Images, Condition]:
        """Training examples. `key` jitters their positions."""
        # First to a safe range: float32 cannot hold the square of a very weak channel.
        channels /= jnp.maximum(abs(channels.real), abs(channels.imag)).max((1, 2), keepdims=True)
        direct = jnp.zeros(len(channels), bool)
        if self._steers:
            path = self._direct_path(local)
            direct = is_dominated(self.site, channels, path)
            channels *= jnp.where(direct[:, None, None], path.conj(), 1)
        beams = to_beams(self.site, channels).reshape(len(channels), -1)
        peak = jnp.take_along_axis(beams, abs(beams).argmax(axis=1, keepdims=True), axis=1)
        beams /= peak if self.settings.align_phase else abs(peak)
        images = jnp.stack([beams.real, beams.imag], axis=-1).reshape(-1, *self.image_shape)
        if self.settings.scale == "power":
            images /= _rms(images)
        return images, self._condition(self._jittered(key, local), direct)

    def condition(self, local: Local) -> Condition:
        """For sampling, which takes the frame of the nearest training user."""
        return self._condition(local, self._of_nearest(self.site_map.direct, local))

    def decode(self, images: Images, local: Local, turn: Float[Array, " batch"]) -> Channels:
        """`turn` is uniform on [0, 1). The gain is that of the nearest training user."""
        images /= _rms(images) * float(np.sqrt(2))
        channels = to_antennas(self.site, jax.lax.complex(images[..., 0], images[..., 1]))
        if self._steers:
            direct = self._of_nearest(self.site_map.direct, local)
            channels *= jnp.where(direct[:, None, None], self._direct_path(local), 1)
        gain = self._of_nearest(self.site_map.gain, local)
        if self.settings.align_phase:
            gain *= jnp.exp(2j * np.pi * turn)
        return channels * gain[:, None, None]

    def _condition(self, local: Local, direct: Bool[Array, " batch"]) -> Condition:
        """Users stand at z = 1.5 as in the paper, since to diffusion 0 means "no position"."""
        span = self.site_map.span
        scale = (span > 0) * SITE_WIDTH / max(span.max(), SAME_PLACE_M)
        position = local * scale[None] + np.array([[0, 0, ASSUMED_HEIGHT_M]])
        return jnp.column_stack([position, 2 * direct - 1]) if self._steers else position

    def _jittered(self, key: PRNGKeyArray, local: Local) -> Local:
        spacing = self._of_nearest(self.site_map.spacing, local)
        # Never wider than the users' own spread, which may be slight in height.
        spread = jnp.minimum(spacing[:, None], self.site_map.span[None])
        return local + self.settings.jitter * spread * jax.random.normal(key, local.shape)

    def _of_nearest(self, per_place: np.ndarray, local: Local) -> Shaped[Array, " batch"]:
        lookup, places = jax.tree.map(jnp.asarray, (self.lookup, self.site_map.places))
        return jnp.asarray(per_place)[lookup.nearest(*map(self.site_map.apart, (places, local)))]

    @property
    def _steers(self) -> bool:
        return self.settings.direct_frame and self.site.bs_position is not None

    def _direct_path(self, local: Local) -> Channels:
        return direct_path(self.site, local + (self.site_map.origin - self.site.bs_position)[None])


def _rms(images: Images) -> Float[Array, "batch 1 1 1"]:
    return jnp.sqrt(jnp.mean(images**2, axis=(1, 2, 3), keepdims=True) + 1e-30)
