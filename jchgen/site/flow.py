"""A network that turns noise into a beamspace image, by diffusion, flow matching or MeanFlow."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key, PRNGKeyArray
from pydantic import Discriminator
from tyro.conf import Suppress

from jchgen.base.devices import compute_dtype, on_cpu
from jchgen.data.arrays import open_arrays
from jchgen.data.dataset import Columns
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Feed, Index
from jchgen.data.split import Rows
from jchgen.methods.diffusion import Diffusion
from jchgen.methods.flow_matching import FlowMatching
from jchgen.methods.interface import Loss, Network
from jchgen.methods.mean_flow import MeanFlow
from jchgen.nets.layers import prepared
from jchgen.nets.mlp import Mlp
from jchgen.nets.unet import UNet
from jchgen.radio.panels import Site
from jchgen.site.codec import Codec, Representation
from jchgen.site.config import SiteConfig
from jchgen.site.family import MAP_FILE, Channels, Local, SiteFamily
from jchgen.site.neighbours import Lookup
from jchgen.training.run_folder import write_arrays
from jchgen.training.step import Objective, Variables

NETWORK_PARTS = ("body", "embed_times", "embed_condition")
# The arrays of the site map that decoding looks up. They grow with the site.
LOOKED_UP = ("places", "gain", "direct")
LOOKUP_FILE = "lookup.npz"
# Users in a leaf of the lookup, of which the nearest counts.
CANDIDATES = 4
UNROLL = 5

Weights = tuple[Variables, Lookup, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class FlowConfig(SiteConfig):
    """A new network or method joins one of the unions here."""

    kind: Suppress[Literal["flow"]] = "flow"
    network: Annotated[Mlp | UNet, Discriminator("kind")]
    method: Annotated[MeanFlow | FlowMatching | Diffusion, Discriminator("kind")]
    representation: Representation = field(default_factory=Representation)


class FlowFamily(SiteFamily):
    config: FlowConfig
    tables: Lookup

    @classmethod
    def fit(cls, config: FlowConfig, index: Index, rows: Rows) -> Self:
        family = super().fit(config, index, rows)
        places = family.site_map.apart(family.site_map.places)
        return replace(family, tables=Lookup.fit(places, CANDIDATES))

    def write(self, run: Path) -> None:
        write_arrays(run / LOOKUP_FILE, self.tables._asdict())
        super().write(run)

    @classmethod
    def read(cls, config: FlowConfig, data: dict[str, Any], run: Path) -> Self:
        family = super().read(config, data, run)
        if (grid := open_arrays(run / MAP_FILE).get("nearest")) is not None:
            return replace(family, tables=Lookup.of_grid(grid.whole(), family.site_map.span))
        return replace(family, tables=Lookup(**read_arrays(run / LOOKUP_FILE, Lookup._fields)))

    @classmethod
    def unused(cls, config: FlowConfig, info: Any) -> dict[str, str]:
        unused = super().unused(config, info)
        if config.representation.direct_frame and isinstance(info, Site) and not info.bs_position:
            unused["representation.direct_frame"] = "the data has no --bs-position"
        return unused

    @property
    def name(self) -> str:
        return f"{self.config.network.kind}, {self.config.method.kind}"

    @property
    def steps(self) -> int:
        return self.config.method.steps

    @property
    def advice_on_cpu(self) -> str:
        advice = "The paper's network is meant for a GPU: --config site_fast takes under a minute."
        return advice if isinstance(self.config.network, UNet) else ""

    @property
    def activations(self) -> int:
        return self.config.network.activations(self._codec().image_shape)

    def initialise(self, key: PRNGKeyArray) -> Variables:
        return dict(self.config.network.build(jnp.float32).init(key, *self._example()))

    def objective(self, index: Index, rows: Rows) -> tuple[Objective, Feed, int]:
        config, codec = self.config, self._codec()
        module = config.network.build(compute_dtype(config.precision))

        def to_batch(samples: Columns) -> Columns:
            local = self.site_map.to_local(samples["positions"])
            return {"channels": samples["channels"], "local": local}

        def loss(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
            jitter_key, method_key = jax.random.split(key)
            network: Any = partial(module.apply, variables, training=True, mutable=["batch_stats"])
            images, condition = codec.encode(jitter_key, batch["channels"], batch["local"])
            return config.method.loss(network, method_key, images, condition)

        feed = Feed(index, rows, to_batch, config.batch_size, config.seed)
        return Objective(self.initialise, loss), feed, len(rows)

    def prepare(self, variables: Variables) -> Weights:
        shapes = jax.eval_shape(self._example)  # computing it would compile at every load
        network = prepared(self._folded, self.config.network.fold(variables), *shapes)
        return network, self.tables, {name: getattr(self.site_map, name) for name in LOOKED_UP}

    def channels(
        self, weights: Weights, keys: Key[Array, " batch"], local: Local, steps: int
    ) -> Channels:
        variables, codec = weights[0], self._codec(weights[1], **weights[2])

        def randomness(key: PRNGKeyArray) -> tuple[Array, Array]:
            noise_key, turn_key = jax.random.split(key)
            return jax.random.normal(noise_key, codec.image_shape), jax.random.uniform(turn_key)

        noise, turn = jax.vmap(randomness)(keys)
        apply: Any = partial(self._folded.apply, variables)
        parts = {name: partial(apply, method=name) for name in NETWORK_PARTS}
        # On an accelerator, a step's end and the next one's start then share a kernel.
        network = Network(**parts, unroll=UNROLL if not on_cpu() and steps % UNROLL == 0 else 1)
        images = self.config.method.sample(network, noise, codec.condition(local), steps)
        return codec.decode(images, local, turn)

    @cached_property
    def _folded(self) -> Any:
        return self.config.network.build(compute_dtype(self.config.precision), folded=True)

    def _codec(self, lookup: Lookup | None = None, **looked_up: Any) -> Codec:
        site_map = self.site_map._replace(**looked_up)
        return Codec(self.site, site_map, lookup or self.tables, self.config.representation)

    def _example(self) -> tuple[Array, Array, Array]:
        codec, times = self._codec(), jnp.zeros((1, self.config.method.time_inputs))
        return jnp.zeros((1, *codec.image_shape)), times, codec.condition(jnp.zeros((1, 3)))
