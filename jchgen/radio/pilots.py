"""A channel's noisy values at some entries, and the waves that could have made them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Complex, Float
from scipy import fft

from jchgen.base.errors import UserError
from jchgen.radio.antenna_order import from_order
from jchgen.radio.band import Band
from jchgen.radio.beamspace import codebook
from jchgen.radio.extraction import by_pair
from jchgen.radio.panels import Panel, Site, Station
from jchgen.radio.paths import Paths, response

MOST_OBSERVED = 2**17

Channel = Complex[np.ndarray, "ue bs subcarriers"]
Values = Complex[np.ndarray, " observed"]


@dataclass(frozen=True)
class Pilots:
    """In our antenna order. A narrowband site has one subcarrier here."""

    site: Site
    given: Channel
    observed: Bool[np.ndarray, "ue bs subcarriers"]
    beams: bool
    """Whether the BS's axis of both counts the beams of `codebook`."""

    @cached_property
    def values(self) -> Values:
        return self.given[self.observed].astype(np.complex128)

    @cached_property
    def tones_hz(self) -> Float[np.ndarray, " subcarriers"]:
        return np.array(self.site.subcarriers_hz or (0.0,))

    @property
    def noise_peak(self) -> float:
        """What noise alone seldom gives the best of `peaks`, over its own power."""
        return np.log(self.given.size) + 2

    def spread(self, values: Values) -> Channel:
        """The least-squares channel."""
        channel = np.zeros(self.given.shape, values.dtype)
        channel[self.observed] = values
        return self._to_beams.conj() @ channel if self.beams else channel

    def waves(self, paths: Paths) -> Complex[np.ndarray, "observed paths"]:
        """What each path gives at these entries."""
        assert paths.delays_s is not None
        spatial = response(Paths(*(x[:, None] for x in paths[:3])), self.site.panels)
        return self.of_factors(
            spatial, np.exp(-2j * np.pi * np.outer(self.tones_hz, paths.delays_s))
        )

    def of_factors(
        self, spatial: Complex[np.ndarray, "n ue bs"], tones: Complex[np.ndarray, "subcarriers n"]
    ) -> Complex[np.ndarray, "observed n"]:
        """The same for any channels that are such products."""
        spatial = spatial @ self._to_beams if self.beams else spatial
        ue, bs, tone = np.nonzero(self.observed)
        return spatial.transpose(1, 2, 0)[ue, bs] * tones[tone]

    def channel(self, paths: Paths, factors: Complex[np.ndarray, " paths"]) -> Channel:
        scaled = paths._replace(gains=paths.gains * factors[:, None, None])
        return response(scaled, self.site.panels, self.tones_hz)

    def peaks(self, values: Values, count: int) -> Paths:
        """Of unit power, on a grid of twice the resolution: the best in each of the best taps."""
        grid = self.site.panels.grid
        left = by_pair(self.site, self.spread(values).astype(np.complex64)[None])[0]
        delays_s = np.zeros(1)
        if len(self.tones_hz) > 1:
            band = Band(tuple(self.tones_hz))
            bins, length, turns = band.search_grid()
            spectrum = np.zeros((*left.shape[:-1], length), np.complex64)
            spectrum[..., bins] = left
            left, delays_s = fft.ifft(spectrum), turns / band.step_hz
        profile = np.sum(abs(left) ** 2, axis=(0, 1, 2)) * np.isfinite(delays_s)
        taps = np.argsort(-profile)[: max(count, 4)]
        fine = [2 * n if n > 1 else 1 for n in grid]
        beams = fft.fftn(left[..., taps].reshape(len(left), *grid, -1), fine, axes=(1, 2, 3, 4))
        beams = beams.reshape(len(left), -1, len(taps))
        power = np.sum(abs(beams) ** 2, axis=0)
        best = np.argsort(-power.max(axis=0))[:count]
        beam = power.argmax(axis=0)[best]
        frequencies = np.column_stack(
            [
                2 * np.pi * fft.fftfreq(n)[at]
                for n, at in zip(fine, np.unravel_index(beam, fine), strict=True)
            ]
        )
        gains = beams[:, beam, best].T.astype(np.complex128) + 1e-30
        gains /= np.sqrt(np.mean(abs(gains) ** 2, axis=1, keepdims=True))
        return Paths.seen_at(frequencies, gains, self.site.panels)._replace(
            delays_s=delays_s[taps[best]]
        )

    @cached_property
    def _to_beams(self) -> Complex[np.ndarray, "bs bs"]:
        return codebook(self.site.panels.bs)


def checked_pilots(
    site: Site, users: int, pilots: np.ndarray, observed: np.ndarray, beams: bool, order: str
) -> list[Pilots]:
    """Each user's, from arrays whose antennas are in `order`. What is not observed may be NaN."""
    shape = (users, *site.channel_shape)
    if pilots.shape != shape or pilots.dtype.kind != "c":
        raise UserError(
            f"pilots are {pilots.dtype} of shape {pilots.shape}; expected complex ones of {shape}: "
            "a whole channel for each position."
        )
    fits = observed.ndim <= len(shape) and all(
        n in (1, m) for n, m in zip(observed.shape[::-1], shape[::-1], strict=False)
    )
    if observed.dtype != bool or not fits:
        raise UserError(
            f"observed is {observed.dtype} of shape {observed.shape}; expected true or false, in a "
            f"shape that broadcasts to {shape}."
        )
    observed = np.broadcast_to(observed, shape)
    counts = observed.reshape(users, -1).sum(axis=1)
    if not 0 < counts.min() <= counts.max() <= MOST_OBSERVED:
        row = counts.argmax() if counts.min() else counts.argmin()
        raise UserError(
            f"Row {row} has {counts[row]:,} pilots, and must have 1 to {MOST_OBSERVED:,}."
        )
    if not np.isfinite(pilots := np.where(observed, pilots, 0)).all():
        raise UserError("An observed pilot is NaN or infinite.")
    # Beams have one numbering, so then only the UE's antennas have an order.
    ordered = (
        replace(site, bs_panel=Panel(1, 1), stations=(Station(),) * shape[2]) if beams else site
    )
    both = (from_order(ordered, x, order).reshape(*shape[:3], -1) for x in (pilots, observed))
    return [Pilots(site, given, seen, beams) for given, seen in zip(*both, strict=True)]
