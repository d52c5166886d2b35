"""What the model knows of each training user: its place, its paths, and where those come from."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int

from jchgen.data.dataset import gain_db
from jchgen.radio.extraction import apertures, extract, wrapped
from jchgen.radio.panels import Site
from jchgen.site.evaluation.metrics import beam_profile
from jchgen.site.neighbours import NeighbourSearch
from jchgen.site.twin.features import Traits, stacked
from jchgen.site.twin.image_sources import ImageSources, fit_sources, frequencies_from

SIGNATURE = 16
# How far a path may lie from a source's, in units of the resolution, and still be counted as its.
ON_SOURCE = 0.6
USERS_PER_PASS = 4096


class Users(NamedTuple):
    """Each array has a row for each user, or any other axes in its place."""

    place: Float[Any, "*users 3"]
    """In local metres."""
    gain_db: Float[Any, "*users"]
    signature: Float[Any, "*users signature"]
    """The beam powers, in few values whose products are near to their cosines."""
    source_shares: Float[Any, "*users sources"]
    """Of the user's power, for each image source."""
    frequencies: Float[Any, "*users paths 4"]
    """See `Paths.spatial_frequencies`. The strongest path comes first."""
    amplitudes: Complex[Any, "*users paths pairs"]
    """For each pair of polarisations, in a channel of unit mean power."""
    source: Int[Any, "*users paths"]
    """The one that fits each path best."""
    traits: Float[Any, "*users paths traits"]
    """`Traits`, stacked."""
    rest: Complex[Any, "*users pairs ue_places bs_places"]
    """What the paths leave unexplained."""


def survey(
    site: Site,
    bs_place: Float[np.ndarray, " 3"] | None,
    places: Float[np.ndarray, "n 3"],
    channels: Complex[np.ndarray, "n ue bs"],
    paths_per_user: int,
) -> tuple[Users, ImageSources]:
    """Split channels into paths, and find the image sources of those. Places are local metres."""
    paths, rest = extract(site, channels, paths_per_user)
    frequencies = paths.spatial_frequencies(site.panels).astype(np.float32)
    amplitudes = paths.gains.reshape(*frequencies.shape[:2], -1)
    shares = (abs(amplitudes) ** 2).mean(axis=-1)
    weights = _axis_weights(site, places, frequencies[:, 0])
    sources = fit_sources(site, bs_place, places, frequencies, shares, weights)

    parts = []
    for rows in np.array_split(np.arange(len(places)), -(-len(places) // USERS_PER_PASS)):
        expected = frequencies_from(site, sources.places, sources.axes, places[rows, None])
        misfits = abs(wrapped(frequencies[rows, :, None] - expected[:, None])) * weights
        # Earlier sources explain more, so they win a tie.
        best = (np.linalg.norm(misfits, axis=-1) + 0.01 * np.arange(len(sources.places))).argmin(-1)
        misfit = np.take_along_axis(misfits, best[..., None, None], 2)[:, :, 0]
        parts.append((best, misfit, beam_profile(site, channels[rows]).astype(np.float32)))
    source, misfit, profiles = map(np.concatenate, zip(*parts, strict=True))

    belongs = np.exp(-((misfit / ON_SOURCE) ** 2).sum(axis=-1) / 2)
    source_shares = np.zeros((len(places), len(sources.places)))
    np.add.at(source_shares, (np.arange(len(places))[:, None], source), belongs * shares)
    from_strongest = abs(wrapped(frequencies - frequencies[:, :1])) * apertures(site)
    traits = Traits(
        log_share=np.log(shares + 1e-4) / 3 + 1,
        amplitude=np.sqrt(shares),
        strongest_amplitude=np.sqrt(shares[:, :1]),
        belongs=belongs,
        from_main_source=source == 0,
        source_amplitude=np.sqrt(source_shares.mean(axis=0))[source] * 2,
        misfit=np.tanh(misfit),
        from_strongest=np.tanh(from_strongest),
        ue_weights=weights[None, None, :2] / max(weights.max(), 1e-6),
    )
    axes = np.linalg.eigh(profiles.T @ profiles)[1][:, ::-1][:, :SIGNATURE]
    users = Users(
        place=places.astype(np.float32),
        gain_db=gain_db(channels).astype(np.float32),
        signature=profiles @ axes,
        source_shares=source_shares.astype(np.float32),
        frequencies=frequencies,
        amplitudes=amplitudes,
        source=source.astype(np.int32),
        traits=stacked(traits).astype(np.float32),
        rest=rest,
    )
    return users, sources


def _axis_weights(
    site: Site, places: Float[np.ndarray, "n 3"], strongest: Float[np.ndarray, "n 4"]
) -> Float[np.ndarray, " 4"]:
    """How much each frequency counts in matching: the UE's not at all, if UEs turn at random."""
    nearest = NeighbourSearch(places).nearest(places, skip=1)[1][:, 0]
    alike = np.cos(strongest - strongest[nearest]).mean(axis=0)
    weights = np.sqrt(apertures(site) * apertures(site).max())
    # UEs that turn about the vertical alone keep their rows' frequency, but not their columns'.
    steady = np.clip((alike[0] if weights[0] else alike[1]) / 0.25 - 1, 0, 1)
    return weights * (steady, steady, 1, 1)
