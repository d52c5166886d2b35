"""The path model as a generator, and the file in which a run keeps its atlas."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Complex, Float, Key, PRNGKeyArray

from jchgen.data.arrays import open_arrays
from jchgen.data.npz import read_arrays
from jchgen.nets.path_net import PathModule
from jchgen.radio.panels import Site
from jchgen.site.neighbours import Lookup
from jchgen.site.paths import mixing
from jchgen.site.paths.atlas import Users
from jchgen.site.paths.config import PathConfig, PathNet
from jchgen.site.paths.features import WIDTHS, NeighbourFeatures, PathFeatures
from jchgen.site.paths.image_sources import ImageSources
from jchgen.training.run_folder import write_arrays
from jchgen.training.step import Variables

ATLAS_FILE = "atlas.npz"
PRIOR = Path(__file__).with_name("prior.npz")


class Atlas(NamedTuple):
    users: Users
    sources: ImageSources
    lookup: Lookup

    def write(self, run: Path) -> None:
        parts = self._asdict().items()
        arrays = {f"{name}.{k}": x for name, part in parts for k, x in part._asdict().items()}
        write_arrays(run / ATLAS_FILE, arrays)

    @classmethod
    def read(cls, run: Path) -> "Atlas":
        def part(name: str, kind: Any) -> Any:
            return kind(
                *read_arrays(run / ATLAS_FILE, [f"{name}.{k}" for k in kind._fields]).values()
            )

        return cls(part("users", Users), part("sources", ImageSources), part("lookup", Lookup))


def initial_variables(config: PathConfig, key: PRNGKeyArray) -> Variables:
    if config.prior and config.network == PathNet():
        arrays = {name: array.whole() for name, array in open_arrays(PRIOR).items()}
        return unflatten_dict(arrays, sep="/")
    features = (jnp.zeros((1, WIDTHS[kind])) for kind in (NeighbourFeatures, PathFeatures))
    return dict(PathModule(config.network.width).init(key, *features))


def heads(config: PathConfig, variables: Variables) -> tuple[mixing.Head, mixing.Head]:
    apply: Any = partial(PathModule(config.network.width).apply, variables)
    return partial(apply, method="neighbours"), partial(apply, method="paths")


def channels(
    config: PathConfig,
    site: Site,
    weights: tuple[Variables, Atlas],
    keys: Key[Array, " batch"],
    local: Float[Array, "batch 3"],
) -> Complex[Array, "batch ue bs"]:
    variables, (users, sources, lookup) = weights
    of_neighbours, of_paths = heads(config, variables)
    shape = (config.paths + 1, mixing.NOISE_PER_PATH)
    noise = jax.vmap(partial(jax.random.uniform, shape=shape, minval=-1))(keys)
    lot, turn = (noise[:, -1, 0] + 1) / 2, np.pi * noise[:, -1, 1]

    rows = lookup.near(local)
    # The view takes only each user's strongest path, and XLA would gather them all.
    strongest = users._replace(source=users.source[:, :1], traits=users.traits[:, :1])
    near = jax.tree.map(lambda x: x[rows], strongest)
    view = mixing.view(of_neighbours, sources, local, near)
    passed = jnp.cumsum(jnp.exp(view.log_weights), axis=1)[:, :-1] < lot[:, None]
    chosen = jnp.arange(len(local)), passed.sum(axis=1)
    user = jax.tree.map(lambda x: x[rows[chosen]], users)
    seen = view.features[chosen], view.source_shares
    changes = mixing.changes(site, of_paths, sources, local, user, *seen)
    gain = 10 ** (view.gain_db[chosen] / 20) * jax.lax.complex(jnp.cos(turn), jnp.sin(turn))
    return mixing.channels(site, user, changes, noise[:, :-1]) * gain[:, None, None]
