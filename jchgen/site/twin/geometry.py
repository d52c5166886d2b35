"""Where the training users and the BS stand, in local metres."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jchgen.radio.panels import Site


class Geometry(NamedTuple):
    places: Float[np.ndarray, "users 3"]
    anchors: Float[np.ndarray, "users 3"]
    """See `SiteMap.anchors`. Neighbours are found by these."""
    origin: Float[np.ndarray, " 3"]

    def bs_place(self, site: Site) -> Float[np.ndarray, " 3"] | None:
        return bs_place(site, self.origin)


def bs_place(site: Site, origin: Float[np.ndarray, " 3"]) -> Float[np.ndarray, " 3"] | None:
    return None if site.bs_position is None else np.array(site.bs_position) - origin
