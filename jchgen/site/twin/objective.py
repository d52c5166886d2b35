"""Teach the narrowband network to give a user's channel from the others', by the energy score."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Complex, Float, Int, PRNGKeyArray

from jchgen.base.console import note
from jchgen.data.dataset import Columns, gain_db, row_count, take
from jchgen.inference.batching import in_batches
from jchgen.methods.interface import Loss
from jchgen.nets.path_net import PathModule
from jchgen.radio.beamspace import to_beams
from jchgen.radio.panels import Site
from jchgen.site.twin import mixing
from jchgen.site.twin.atlas import Users
from jchgen.site.twin.config import PathConfig, PathNet
from jchgen.site.twin.features import WIDTHS, NeighbourFeatures, PathFeatures
from jchgen.site.twin.image_sources import ImageSources
from jchgen.site.twin.narrowband import heads, shipped
from jchgen.training.step import Objective, Variables

# Each term's weight, and its reward for spread. 0.5 is the proper score; a little less costs it
# almost nothing, and brings single draws much nearer to the truth.
TERMS = {
    "profile": (1.0, 0.39),
    "beams": (0.3, 0.39),
    "purity": (0.5, 0.5),
    "gain": (0.02, 0.25),
}
# Shares of the way from the initial weights to the trained ones.
BLENDS = (0.25, 0.5, 1.0)
STANDARD_ERRORS = 1.5
CHECK_BATCH = 32
CHECK_DRAWS = 4

Batch = dict[str, Array]


def initial_variables(config: PathConfig, key: PRNGKeyArray) -> Variables:
    if config.prior and config.network == PathNet():
        return shipped()
    features = (jnp.zeros((1, WIDTHS[kind])) for kind in (NeighbourFeatures, PathFeatures))
    return dict(PathModule(config.network.width).init(key, *features))


def examples(samples: Columns, neighbours: Int[np.ndarray, "n neighbours"]) -> Columns:
    """`samples`, whose positions are local, each with the rows of its `neighbours` in `tables`."""
    gain = gain_db(samples["channels"])
    return {
        "channels": (samples["channels"] * 10 ** (-gain / 20)[:, None, None]).astype(np.complex64),
        "true_gain_db": gain.astype(np.float32),
        "local": samples["positions"].astype(np.float32),
        "neighbours": neighbours.astype(np.int32),
    }


def tables(users: Users, image_sources: ImageSources) -> Columns:
    """What every batch holds besides its examples."""
    return flatten_dict({"users": users._asdict(), "sources": image_sources._asdict()}, sep=".")


def objective(config: PathConfig, site: Site) -> Objective:
    def loss(variables: Variables, key: PRNGKeyArray, batch: Batch) -> Loss:
        scores = _scores(config, site, variables, key, batch).mean()
        return scores, ({"error": scores}, {})

    return Objective(partial(initial_variables, config), loss)


def _scores(
    config: PathConfig,
    site: Site,
    variables: Variables,
    key: PRNGKeyArray,
    batch: Batch,
    proper: bool = False,
) -> Float[Array, " batch"]:
    """Two draws from every neighbour, so that the choice among them is averaged out exactly."""
    near = Users(*(batch[f"users.{name}"][batch["neighbours"]] for name in Users._fields))
    sources = ImageSources(*(batch[f"sources.{name}"] for name in ImageSources._fields))
    of_neighbours, of_paths = heads(variables)
    view = mixing.view(of_neighbours, sources, batch["local"], near)
    size, count = view.log_weights.shape
    each, features = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (near, view.features))
    place, shares = (x.repeat(count, axis=0) for x in (batch["local"], view.source_shares))
    changes = mixing.changes(site, of_paths, sources, place, each, features, shares)
    noises = jax.random.uniform(key, (2, *changes.fading.shape, mixing.NOISE_PER_PATH), minval=-1)

    def drawn(noise: Array) -> dict[str, Array]:
        channels = mixing.waves(site, each, changes, noise)[1]
        return _described(site, channels * mixing.to_unit_power(channels), view.gain_db.ravel())

    both = jax.vmap(drawn)(noises)
    truth = _described(site, batch["channels"], batch["true_gain_db"])

    total = jnp.zeros(size)
    for name, (weight, reward) in TERMS.items():
        x, y = both[name].reshape(2, size, count, -1)
        true = truth[name][:, None]
        shares = jnp.exp(
            jax.lax.stop_gradient(view.log_weights) if name == "gain" else view.log_weights
        )
        error = jnp.sum(shares * (_distances(x, true) + _distances(y, true))[..., 0], axis=1) / 2
        spread = jnp.einsum("bk,bkl,bl->b", shares, _distances(x, y), shares)
        total += weight * (error - (0.5 if proper else reward) * spread)
    return total


def _described(
    site: Site, channels: Complex[Array, "n ue bs"], gain: Float[Array, " n"]
) -> dict[str, Float[Array, "n _"]]:
    """What channels of unit mean power are compared by. None depends on the common phase."""
    beams = to_beams(site, channels)
    power = beams.real**2 + beams.imag**2
    profile = power.reshape(len(power), -1, site.by_polarisation[-1]).sum(axis=1)
    gram = jnp.einsum("nub,nvb->nuv", channels, channels.conj()) / power[0].size
    return {
        "profile": profile * jax.lax.rsqrt(jnp.sum(profile**2, axis=1, keepdims=True) + 1e-20),
        "beams": jnp.sqrt((power.reshape(len(power), -1) + 1e-4) / power[0].size),
        "purity": jnp.sum(gram.real**2 + gram.imag**2, axis=(1, 2))[:, None],
        "gain": gain[:, None],
    }


def _distances(a: Float[Array, "n k f"], b: Float[Array, "n l f"]) -> Float[Array, "n k l"]:
    if a.shape[-1] == 1:
        return abs(a - b.mT)
    products = jnp.einsum("nkf,nlf->nkl", a, b, precision="highest")
    squares = jnp.sum(a * a, axis=-1)[:, :, None] + jnp.sum(b * b, axis=-1)[:, None] - 2 * products
    return jnp.sqrt(jnp.maximum(squares, 0) + 1e-5)


def keep_what_helps(
    config: PathConfig, site: Site, checks: Columns, shared: Columns, trained: Variables
) -> Variables:
    """The part of the training that helps on `checks`, which are examples that it did not see.

    A few hundred samples are easily overfitted, so what they teach must prove itself.
    """
    shared = jax.device_put(shared)
    start = initial_variables(config, jax.random.fold_in(jax.random.key(config.seed), 0))
    scores_of = jax.jit(partial(_scores, config, site, proper=True))

    def scores(variables: Variables) -> np.ndarray:
        def batch(start: int, size: int) -> Array:
            numbers = np.arange(start, start + size) % rows
            return scores_of(variables, jax.random.key(start), take(checks, numbers) | shared)

        rows = row_count(checks)
        return in_batches(batch, CHECK_DRAWS * rows, CHECK_BATCH).reshape(-1, rows).mean(axis=0)

    before, best = scores(start), (0.0, 0.0)
    for share in BLENDS:
        gains = before - scores(optax.incremental_update(trained, start, share))
        best = max(best, (gains.mean() - STANDARD_ERRORS * gains.std() / len(gains) ** 0.5, share))
    outcome = "gained nothing from that, so the model keeps its first weights"
    if best[1]:
        outcome = f"did best with {best[1]:.0%} of that change, which the model keeps"
    note(
        f"Training changed the network's first weights. {len(before):,} users that it did not see "
        f"{outcome}."
    )
    return dict(optax.incremental_update(trained, start, best[1]))
