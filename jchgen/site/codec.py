"""Between the user's channels and positions and what the network sees."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from jchgen.data.split import SAME_PLACE_M
from jchgen.nets import SITE_WIDTH
from jchgen.radio.beamspace import to_antennas, to_beams
from jchgen.radio.panels import Site
from jchgen.radio.steering import direct_path
from jchgen.site.config import Representation
from jchgen.site.site_map import ASSUMED_HEIGHT_M, SiteMap

Channels = Complex[Array, "batch ue bs"]
Images = Float[Array, "batch ue bs 2"]
Local = Float[Array, "batch 3"]


@dataclass(frozen=True, eq=False)
class Codec:
    site: Site
    site_map: SiteMap
    settings: Representation

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return *self.site.channel_shape, 2

    def encode(self, channels: Channels, local: Local) -> Images:
        # First to a safe range: float32 cannot hold the square of a very weak channel.
        channels /= jnp.maximum(abs(channels.real), abs(channels.imag)).max((1, 2), keepdims=True)
        if self._steers:
            channels *= self._direct_path(local).conj()
        beams = to_beams(self.site, channels).reshape(len(channels), -1)
        peak = jnp.take_along_axis(beams, abs(beams).argmax(axis=1, keepdims=True), axis=1)
        beams /= peak if self.settings.align_phase else abs(peak)
        images = jnp.stack([beams.real, beams.imag], axis=-1).reshape(-1, *self.image_shape)
        return images if self.settings.scale == "peak" else images / _rms(images)

    def decode(self, images: Images, local: Local, turn: Float[Array, " batch"]) -> Channels:
        """`turn` is uniform on [0, 1). The gain is that of the nearest training user."""
        images /= _rms(images) * float(np.sqrt(2))
        channels = to_antennas(self.site, jax.lax.complex(images[..., 0], images[..., 1]))
        if self._steers:
            channels *= self._direct_path(local)
        gain = jnp.asarray(self.site_map.gain)[self.site_map.nearest_place(local)]
        if self.settings.align_phase:
            gain *= jnp.exp(2j * np.pi * turn)
        return channels * gain[:, None, None]

    def condition(self, local: Local) -> Float[Array, "batch 3"]:
        """Users stand at z = 1.5 as in the paper, since to diffusion 0 means "no position"."""
        span = self.site_map.span
        scale = (span > 0) * SITE_WIDTH / max(span.max(), SAME_PLACE_M)
        return local * scale[None] + np.array([[0, 0, ASSUMED_HEIGHT_M]])

    def jittered(self, key: PRNGKeyArray, local: Local) -> Local:
        spacing = jnp.asarray(self.site_map.spacing)[self.site_map.nearest_place(local), None]
        # Never wider than the users' own spread, which may be slight in height.
        spread = jnp.minimum(spacing, self.site_map.span[None])
        return local + self.settings.jitter * spread * jax.random.normal(key, local.shape)

    @property
    def _steers(self) -> bool:
        return self.settings.direct_frame and bool(self.site_map.has_direct_path)

    def _direct_path(self, local: Local) -> Channels:
        return direct_path(self.site, local + (self.site_map.origin - self.site.bs_position)[None])


def _rms(images: Images) -> Float[Array, "batch 1 1 1"]:
    return jnp.sqrt(jnp.mean(images**2, axis=(1, 2, 3), keepdims=True) + 1e-30)
