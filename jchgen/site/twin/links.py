"""Each wideband user's paths and their sources, found for one BS at a time."""

import operator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Float, Int

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import gain_db
from jchgen.radio.band import Band
from jchgen.radio.joint_extraction import Found, extract_jointly
from jchgen.radio.noise import Shares
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, gram
from jchgen.site.twin.findings import describe_wideband
from jchgen.site.twin.geometry import Geometry
from jchgen.site.twin.wavefronts import fit_wavefronts
from jchgen.site.twin.witnesses import Wavefronts

PATHS = 24
# A path has seven unknowns, and should have several times as many values to itself.
VALUES_PER_PATH = 8
# Two paths whose channels have this correlation are not told apart.
UNRESOLVED = 0.5

Channels = Complex[np.ndarray, "n ue bs subcarriers"]


class Links(NamedTuple):
    """The first fields of a `WidebandAtlas`."""

    place: Float[np.ndarray, "n 3"]
    gain_db: Float[np.ndarray, " n"]
    gains: Complex[np.ndarray, "n paths pairs"]
    frequencies: Float[np.ndarray, "n paths 4"]
    fronts: Wavefronts
    lead: Int[np.ndarray, "n paths"]


def fit_links(
    site: Site, band: Band, geometry: Geometry, channels: Channels, paths: int | None
) -> tuple[Links, Shares]:
    """Also each user's noise. The BSs' paths follow each other, and have no gain at the others."""
    parts, powers, noises = [], [], []
    for number, (one, own) in enumerate(
        zip(site.each_bs(), np.split(channels, site.bs_count, 2), strict=True)
    ):
        heard = own.any(axis=(1, 2, 3))
        if heard.sum() < 2:
            raise UserError(
                f"BS {number} (from 0) hears {heard.sum()} training user(s). Leave it out."
            )
        if site.stations:
            note(f"BS {number} hears {heard.sum():,} users.")
        where = Geometry(geometry.places[heard], geometry.anchors[heard], geometry.origin)
        links, noise = _fit_one(one, band, where, own if heard.all() else own[heard], paths)
        # One that it does not hear gets another's paths, without a gain.
        rows = np.maximum(heard.cumsum() - 1, 0)
        parts.append(jax.tree.map(operator.itemgetter(rows), links))
        powers.append(heard * 10 ** (parts[-1].gain_db.astype(float) / 10))
        noises.append(noise[rows])
    shares, count = np.array(powers) / np.sum(powers, axis=0), parts[0].lead.shape[1]
    gains = np.zeros(
        (
            len(channels),
            site.bs_count,
            count,
            site.ue_panel.polarisations,
            site.bs_count,
            site.bs_panel.polarisations,
        ),
        np.complex64,
    )
    for number, (part, share) in enumerate(zip(parts, shares, strict=True)):
        scaled = part.gains * np.sqrt(site.bs_count * share)[:, None, None]
        gains[:, number, :, :, number] = scaled.reshape(*gains.shape[:1], count, gains.shape[3], -1)
    joined = Links(
        sum(x.place * share[:, None] for x, share in zip(parts, shares, strict=True)).astype("f4"),  # type: ignore[union-attr]
        10 * np.log10(np.mean(powers, axis=0)).astype(np.float32),
        gains.reshape(len(channels), site.bs_count * count, -1),
        np.hstack([x.frequencies for x in parts]),
        jax.tree.map(lambda *x: np.hstack(x), *(x.fronts for x in parts)),
        np.hstack([x.lead + number * count for number, x in enumerate(parts)]),
    )
    return joined, np.sum(shares * noises, axis=0)


def _fit_one(
    site: Site, band: Band, geometry: Geometry, channels: Channels, paths: int | None
) -> tuple[Links, Shares]:
    paths = paths or int(np.clip(channels[0].size // VALUES_PER_PATH, 1, PATHS))
    found = extract_jointly(site, band, channels, paths)
    levels = gain_db(channels) + 10 * np.log10(1 - found.noise.clip(max=0.99))
    fronts, repairs = fit_wavefronts(site, band, geometry, found, levels)
    describe_wideband(band, found, fronts, repairs)
    gains = found.gains / np.sqrt(1 - found.rest.clip(max=0.99))[:, None, None]
    lead = _leads(site, band, found, fronts)
    led = jax.tree.map(lambda x: x[np.arange(len(lead))[:, None], lead], fronts)
    frequencies = found.frequencies[..., :4].astype(np.float32)
    return Links(
        repairs.places, levels, gains, frequencies, led._replace(length=fronts.length), lead
    ), found.noise


def _leads(site: Site, band: Band, found: Found, fronts: Wavefronts) -> Int[np.ndarray, "n paths"]:
    """How the power splits between such paths is chance, so new phases would make false fades."""
    delays_s = found.frequencies[..., 4] / (2 * np.pi * band.step_hz)
    paths = Paths.seen_at(found.frequencies[..., :4], found.gains, site.panels)
    paths, leads = paths._replace(delays_s=delays_s), []
    for user, trust in enumerate(fronts.trust):
        own = jax.tree.map(operator.itemgetter(user), paths)
        overlap = abs(gram(own, site.panels, np.array(band.subcarriers_hz))) > UNRESOLVED
        lead = np.where(trust < 0.5, overlap.argmax(axis=1), np.arange(len(trust)))
        leads.append(lead[lead])
    return np.array(leads, np.int32)
