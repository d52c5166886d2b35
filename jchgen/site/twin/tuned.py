"""The kind `paths`: a narrowband twin that trains its network, and leaves its gains as drawn.

Runs of `site_fast` up to 0.4.0 are of it, and the shipped network is trained by its objective.
"""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jchgen.data.dataset import Dataset, row_count, take
from jchgen.data.pipeline import Feed, Index
from jchgen.data.split import Rows
from jchgen.radio.panels import Site
from jchgen.site.neighbours import nearest_rows
from jchgen.site.twin import gain
from jchgen.site.twin.config import PathConfig
from jchgen.site.twin.family import TwinFamily, Weights
from jchgen.site.twin.narrowband import Atlas
from jchgen.site.twin.objective import (
    examples,
    initial_variables,
    keep_what_helps,
    objective,
    tables,
)
from jchgen.training.step import Objective, Variables

MOST_EXAMPLES = 4096
EXAMPLE_BYTES = 2**27
CHECK_SHARE = 0.25


class PathFamily(TwinFamily):
    wideband = False

    config: PathConfig
    tables: Atlas

    def initialise(self, key: PRNGKeyArray) -> Variables:
        return initial_variables(self.config, key)

    def prepare(self, variables: Variables) -> Weights:
        return self._with_atlas(gain.AS_DRAWN, variables)

    def objective(self, index: Index, rows: Rows) -> tuple[Objective, Feed, int]:
        config, site, atlas = self.config, self.site, self.tables
        loaded = index.load(rows[: np.clip(EXAMPLE_BYTES // index.row_bytes, 8, MOST_EXAMPLES)])
        samples = {
            "channels": loaded["channels"],
            "positions": self.site_map.to_local(loaded["positions"]),
        }
        samples = take(
            samples, np.random.default_rng(config.split_seed).permutation(row_count(samples))
        )
        users, own = map(self.site_map.anchors, (atlas.users.place, samples["positions"]))
        near = nearest_rows(users, own, config.neighbours, True)
        # Of a large atlas, only the users that an example points to go to the device.
        needed, near = np.unique(near, return_inverse=True)
        shared = tables(jax.tree.map(lambda x: x[needed], atlas.users), atlas.sources)
        columns = examples(samples, near)
        checked = max(int(CHECK_SHARE * len(near)), 1)
        checks, taught = take(columns, np.s_[:checked]), np.arange(checked, len(near))
        pool = Index(Dataset[Site].in_memory("examples", site, columns))
        feed = Feed(pool, taught, dict, config.batch_size, config.seed, shared)
        keep = partial(keep_what_helps, config, site, checks, shared)
        return replace(objective(config, site), calibrate=keep), feed, len(taught)
