"""What copying a training channel achieves, with no model."""

import numpy as np
from jaxtyping import Complex, Float, Integer

from jchgen.data.dataset import Columns, with_height
from jchgen.data.narrowband import mid_band
from jchgen.data.places import SAME_PLACE_M
from jchgen.radio.panels import Site
from jchgen.radio.steering import direct_path, is_dominated
from jchgen.site.neighbours import NeighbourSearch

CANDIDATES = 16

Positions = Float[np.ndarray, "n coordinates"]


class Neighbours:
    def __init__(self, site: Site, samples: Columns) -> None:
        self._site, self._channels = site, samples["channels"]
        self._search = NeighbourSearch(samples["positions"])
        self._steered = np.zeros(len(self._channels), bool)
        if site.bs_position is not None:
            self._there = self._direct_path(samples["positions"])
            one = mid_band(site, self._channels).astype(np.complex128)
            self._steered = is_dominated(site.narrowband, one, self._there)

    def nearest(self, positions: Positions) -> Complex[np.ndarray, "n ue bs *subcarriers"]:
        return self._channels[self._search.nearest(positions)[1][:, 0]]

    def resteered(self, positions: Positions) -> Complex[np.ndarray, "n ue bs *subcarriers"]:
        """The nearest channel, turned to the new direction if its direct path dominates it."""
        return self._moved(self._search.nearest(positions)[1], positions)[:, 0]

    def drawn(
        self, positions: Positions, draws: int, seed: tuple[int, ...]
    ) -> Complex[np.ndarray, "n draws ue bs *subcarriers"]:
        """Of the nearest channels, weighted by 1/distance², and re-steered likewise."""
        count = min(CANDIDATES, len(self._channels))
        distances, rows = self._search.nearest(positions, count)
        shares = np.cumsum(np.maximum(distances, SAME_PLACE_M) ** -2, axis=1)
        lots = np.random.default_rng(seed).random((len(rows), draws)) * shares[:, -1:]
        chosen = (lots[..., None] > shares[:, None]).sum(axis=-1)
        return self._moved(np.take_along_axis(rows, chosen, axis=1), positions)

    def _moved(
        self, rows: Integer[np.ndarray, "n draws"], positions: Positions
    ) -> Complex[np.ndarray, "n draws ue bs *subcarriers"]:
        if not self._steered.any():
            return self._channels[rows]
        turn = self._direct_path(positions)[:, None] * self._there[rows].conj()
        turn = np.where(self._steered[rows, None, None], turn, 1).astype(np.complex64)
        return self._channels[rows] * (turn[..., None] if self._site.subcarriers_hz else turn)

    def _direct_path(self, positions: Positions) -> Complex[np.ndarray, "n ue bs"]:
        return direct_path(self._site.narrowband, with_height(positions) - self._site.bs_position)
