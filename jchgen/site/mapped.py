"""What a site model knows of positions: where its users are, and in which coordinates."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.data import geography
from jchgen.data.dataset import as_positions
from jchgen.inference.batching import in_batches, whole
from jchgen.inference.model import Model
from jchgen.radio.panels import Site
from jchgen.site import tracks as routes
from jchgen.site.coverage import Coverage, require_metres
from jchgen.site.family import SiteFamily
from jchgen.site.site_map import SiteMap

POSITION_BATCH = 2**16


class Localised(NamedTuple):
    """Positions in metres from the middle of the site, which float32 holds to the millimetre."""

    local: Float[Any, "*batch 3"]


class MappedModel(Model[SiteFamily]):
    task = "site"

    @property
    def site(self) -> Site:
        return self.family.site

    @property
    def site_map(self) -> SiteMap:
        return self.family.site_map

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.site_map)

    def draw_positions(
        self, count: int, *, seed: int = 0, first: int = 0
    ) -> Float[np.ndarray, "count coordinates"]:
        """Random positions between the training users, in their metres."""
        return self.site_map.to_user(self.draw_local(count, seed, first))

    def draw_local(self, count: int, seed: int, first: int) -> Float[np.ndarray, "count 3"]:
        """Those of `draw_positions`, in metres from the site map's origin."""
        draw, seed, first = self.coverage.draw, whole("seed", seed, 0), whole("first", first, 0)
        return in_batches(
            lambda row, size: draw(seed, first + row, size),
            whole("count", count, 1),
            POSITION_BATCH,
        )

    def in_metres(self, positions: ArrayLike) -> Float[np.ndarray, "*points coordinates"]:
        """On a run's map, positions that are plainly its latitudes and longitudes. Others stay."""
        return geography.in_metres(self.site.projection, np.asarray(positions, float))

    def in_degrees(self, positions: ArrayLike) -> Float[np.ndarray, "*points coordinates"]:
        """The latitude, longitude and any height of positions on the run's map."""
        if self.site.projection is None:
            raise UserError("This run learned from metres, and so has no map.")
        return geography.to_degrees(self.site.projection, self.in_metres(positions))

    def is_far(self, positions: ArrayLike) -> Bool[np.ndarray, " n"]:
        """Whether each position is far from all training users, so that its channel is a guess."""
        return self.coverage.is_far(self.in_metres(as_positions("positions", positions)))

    def draw_tracks(
        self,
        count: int,
        frames: int,
        frame_period_s: float,
        speed_kmh: tuple[float, float],
        *,
        seed: int = 0,
        first: int = 0,
    ) -> Float[np.ndarray, "count frames coordinates"]:
        """Straight and level, from `draw_positions`, each at its own heading and speed."""
        starts = self.draw_positions(count, seed=seed, first=first)
        return routes.straight(starts, frames, frame_period_s, speed_kmh, seed, first)

    def localise(self, positions: ArrayLike) -> Localised:
        """Positions [..., 2 or 3] in a form that the pure calls take under `jit` without loss."""
        given = np.asarray(positions)
        flat = self.in_metres(as_positions("positions", given.reshape(-1, *given.shape[-1:])))
        return Localised(self.site_map.to_local(flat).reshape(*given.shape[:-1], 3))

    def _local(
        self, positions: ArrayLike, as_given: bool = False, doubted: bool = False
    ) -> Float[np.ndarray, "n 3"]:
        """If `doubted`, what looks like degrees is refused on a run without a map."""
        positions = as_positions("positions", positions)
        if self.site.projection:
            positions = positions if as_given else self.in_metres(positions)
        elif doubted and not as_given:
            require_metres(self.site_map, positions)
        return self.site_map.to_local(positions)

    def _warn_if_far(self, local: Float[np.ndarray, "n 3"]) -> None:
        if far := self.coverage.is_far_local(local).sum():
            warnings.warn(
                f"{far:,} of {len(local):,} positions are far from all training users, so their "
                "channels are guesses. model.is_far marks them. Check the units.",
                stacklevel=3,
            )
