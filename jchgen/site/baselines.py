"""What copying a training channel achieves, with no model."""

import numpy as np
from jaxtyping import Complex, Float
from scipy.spatial import KDTree

from jchgen.data.dataset import Columns, with_height
from jchgen.radio.panels import Site
from jchgen.radio.steering import direct_path, is_dominated

Positions = Float[np.ndarray, "n coordinates"]


class Neighbours:
    def __init__(self, site: Site, samples: Columns) -> None:
        self._site, self._samples = site, samples
        self._tree = KDTree(samples["positions"])

    def nearest(self, positions: Positions) -> Complex[np.ndarray, "n ue bs"]:
        return self._samples["channels"][self._tree.query(positions)[1]]

    def resteered(self, positions: Positions) -> Complex[np.ndarray, "n ue bs"]:
        """The nearest channel, turned to the new direction if its direct path dominates it."""
        row = self._tree.query(positions)[1]
        channels = self._samples["channels"][row]
        here, there = (
            direct_path(self._site, with_height(where) - self._site.bs_position)
            for where in (positions, self._samples["positions"][row])
        )
        dominated = is_dominated(self._site, channels, there)[:, None, None]
        return np.where(dominated, channels * here / there, channels)
