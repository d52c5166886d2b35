"""What copying a training channel achieves, with no model."""

import numpy as np
from jaxtyping import Complex, Float, Integer

from jchgen.data.dataset import Columns, with_height
from jchgen.data.split import SAME_PLACE_M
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
            there = self._direct_path(samples["positions"])
            self._steered = is_dominated(site, self._channels.astype(np.complex128), there)
            self._in_frame = np.where(self._steered[:, None, None], self._channels / there, 0)

    def nearest(self, positions: Positions) -> Complex[np.ndarray, "n ue bs"]:
        return self._channels[self._search.nearest(positions)[1][:, 0]]

    def resteered(self, positions: Positions) -> Complex[np.ndarray, "n ue bs"]:
        """The nearest channel, turned to the new direction if its direct path dominates it."""
        return self._moved(self._search.nearest(positions)[1], positions)[:, 0]

    def drawn(
        self, positions: Positions, draws: int, seed: tuple[int, ...]
    ) -> Complex[np.ndarray, "n draws ue bs"]:
        """Of the nearest channels, weighted by 1/distance², and re-steered likewise."""
        count = min(CANDIDATES, len(self._channels))
        distances, rows = self._search.nearest(positions, count)
        shares = np.cumsum(np.maximum(distances, SAME_PLACE_M) ** -2, axis=1)
        lots = np.random.default_rng(seed).random((len(rows), draws)) * shares[:, -1:]
        chosen = (lots[..., None] > shares[:, None]).sum(axis=-1)
        return self._moved(np.take_along_axis(rows, chosen, axis=1), positions)

    def _moved(
        self, rows: Integer[np.ndarray, "n draws"], positions: Positions
    ) -> Complex[np.ndarray, "n draws ue bs"]:
        if not self._steered.any():
            return self._channels[rows]
        turned = self._in_frame[rows] * self._direct_path(positions)[:, None]
        return np.where(self._steered[rows, None, None], turned, self._channels[rows])

    def _direct_path(self, positions: Positions) -> Complex[np.ndarray, "n ue bs"]:
        return direct_path(self._site, with_height(positions) - self._site.bs_position)
