from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jchgen import UserError
from jchgen.site.codec import Codec, Representation
from jchgen.site.flow import CANDIDATES
from jchgen.site.neighbours import Lookup
from jchgen.site.site_map import SiteMap

FAST = Representation("power", direct_frame=True, align_phase=True)


def codec_of(site, samples, settings):
    site_map = SiteMap.fit(site, [samples])
    return Codec(site, site_map, Lookup.fit(site_map.places, CANDIDATES), settings)


@pytest.mark.parametrize("settings", [Representation(), FAST])
@pytest.mark.parametrize("scale", [1e-22, 1.0, 1e22])
def test_a_training_channel_comes_back_at_its_own_scale(site, make_samples, settings, scale):
    samples = make_samples(30)
    channels = samples["channels"] * np.float32(scale)
    codec = codec_of(site, samples | {"channels": channels}, settings)
    local = jnp.asarray(codec.site_map.to_local(samples["positions"]))
    images, _ = codec.encode(jax.random.key(0), jnp.asarray(channels), local)
    ratio = np.asarray(codec.decode(images, local, jnp.zeros(30)), complex) / channels
    np.testing.assert_allclose(abs(ratio), 1, rtol=1e-4)
    common_phase = ratio[:, :1, :1] if settings.align_phase else 1
    np.testing.assert_allclose(ratio / common_phase, 1, atol=1e-4)


def test_the_papers_images_peak_at_one(site, make_samples):
    samples = make_samples(5)
    codec = codec_of(site, samples, Representation())
    images, _ = codec.encode(jax.random.key(0), jnp.asarray(samples["channels"]), jnp.zeros((5, 3)))
    np.testing.assert_allclose(np.linalg.norm(images, axis=-1).max((1, 2)), 1, rtol=1e-5)


def test_only_channels_along_the_direct_path_are_put_in_its_frame(site, make_samples):
    samples = make_samples(200)
    site_map = SiteMap.fit(site, [samples])
    y = site_map.places[:, 1] + site_map.origin[1]
    assert site_map.direct[y > 0].all()
    assert site_map.direct[y < -25].mean() < 0.3
    for wrong in (replace(site, bs_position=None), replace(site, bs_position=(45.0, 0.0, 900.0))):
        assert SiteMap.fit(wrong, [samples]).direct.mean() < 0.05


def test_map_coordinates_lose_no_precision(site, make_samples):
    samples = make_samples(30)
    far = samples | {"positions": samples["positions"] + (7e5, 5.3e6, 0)}
    here, there = (SiteMap.fit(site, [x]).to_local(x["positions"]) for x in (samples, far))
    np.testing.assert_allclose(here, there, atol=1e-5)


def test_height_may_be_left_out_only_where_it_is_the_same_for_all(site, make_samples):
    samples = make_samples(30)
    positions = samples["positions"]
    flat = SiteMap.fit(site, [samples])
    np.testing.assert_array_equal(flat.to_local(positions[:, :2]), flat.to_local(positions))
    positions[0, 2] = 9
    with pytest.raises(UserError, match="differ in height"):
        SiteMap.fit(site, [samples]).to_local(positions[:, :2])
