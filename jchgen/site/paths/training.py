"""Survey a site, and set the path model's training up."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jchgen.base.console import note
from jchgen.data.dataset import Dataset, row_count, take
from jchgen.data.pipeline import Feed, Index
from jchgen.data.split import Rows
from jchgen.radio.panels import Site
from jchgen.site.neighbours import Lookup, nearest_rows
from jchgen.site.paths.atlas import survey
from jchgen.site.paths.config import PathConfig
from jchgen.site.paths.generator import Atlas
from jchgen.site.paths.objective import examples, keep_what_helps, objective, tables
from jchgen.site.site_map import SiteMap
from jchgen.training.step import Objective

MOST_USERS = 2**17
ATLAS_BYTES = 2**30
MOST_EXAMPLES = 4096
EXAMPLE_BYTES = 2**27
CHECK_SHARE = 0.25


def fit_atlas(config: PathConfig, index: Index, rows: Rows, site_map: SiteMap) -> Atlas:
    site, most = index.dataset.info, min(MOST_USERS, ATLAS_BYTES // index.row_bytes)
    if len(rows) > most:
        note(f"The model keeps the paths of a random {most:,} of {len(rows):,} samples.")
    samples = index.load(rows[:most])
    places = site_map.to_local(samples["positions"])
    bs_place = None if site.bs_position is None else np.array(site.bs_position) - site_map.origin
    users, sources = survey(site, bs_place, places, samples["channels"], config.paths)
    return Atlas(users, sources, Lookup.fit(places, config.neighbours))


def objective_and_feed(
    config: PathConfig, index: Index, rows: Rows, site_map: SiteMap, atlas: Atlas
) -> tuple[Objective, Feed, int]:
    """The objective, its feed, and the number of examples in a pass."""
    site, most = index.dataset.info, np.clip(EXAMPLE_BYTES // index.row_bytes, 8, MOST_EXAMPLES)
    loaded = index.load(rows[:most])
    samples = {"channels": loaded["channels"], "positions": site_map.to_local(loaded["positions"])}
    samples = take(
        samples, np.random.default_rng(config.split_seed).permutation(row_count(samples))
    )
    near = nearest_rows(atlas.users.place, samples["positions"], config.neighbours, True)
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
