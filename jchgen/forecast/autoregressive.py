"""The prediction paper's models, which generate a frame and then read it as history."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
from annotated_types import MultipleOf
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Discriminator
from tyro.conf import Suppress

from jchgen.base.devices import compute_dtype, on_cpu
from jchgen.base.settings import Count
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.family import DrawKeys, Draws, ForecastFamily
from jchgen.forecast.noise import Frames
from jchgen.methods.diffusion import Diffusion
from jchgen.methods.interface import Loss, Network
from jchgen.methods.mean_flow import MeanFlow
from jchgen.nets.attention_unet import AttentionUNet
from jchgen.nets.conv_lstm import ConvLstm, Memory
from jchgen.nets.layers import Image, prepared
from jchgen.training.step import Variables

PLANE_SCALE = 2**0.5  # unit power becomes unit variance in each plane
# Up to here, an accelerator keeps every frame's gates for the gradient: 0.5 MB a sequence each.
MOST_UNROLLED_FRAMES = 32


@dataclass(frozen=True)
class Sizes:
    width: Annotated[Count, MultipleOf(8)] = 32
    """The generator's features at full resolution: 24, 32 or 48 in the paper."""
    hidden: Count = 128
    """Features of the ConvLSTM, and of the latent Z."""


@dataclass(frozen=True, kw_only=True)
class AutoregressiveConfig(ForecastConfig):
    kind: Suppress[Literal["autoregressive"]] = "autoregressive"
    network: Sizes = Sizes()
    method: Annotated[MeanFlow | Diffusion, Discriminator("kind")]
    prior: bool = True
    """Generate around the encoder's own forecast μ."""
    point: bool = False
    """The ConvLSTM alone: μ is the forecast, and there is no generator."""


class AutoregressiveFamily(ForecastFamily):
    config: AutoregressiveConfig

    @classmethod
    def unused(cls, config: AutoregressiveConfig, info: Any) -> dict[str, str]:
        of_generator = ("method", "prior", "network.width") if config.point else ()
        reason = "with --point there is no generator"
        return super().unused(config, info) | dict.fromkeys(of_generator, reason)

    @property
    def steps(self) -> int | None:
        return None if self.config.point else self.config.method.steps

    @property
    def advice_on_cpu(self) -> str:
        return "The paper's network is meant for a GPU: --config forecast_fast takes minutes."

    @property
    def encoder(self) -> ConvLstm:
        return ConvLstm(self.config.network.hidden, compute_dtype(self.config.precision))

    @property
    def generator(self) -> AttentionUNet:
        return AttentionUNet(self.config.network.width, compute_dtype(self.config.precision))

    def initialise(self, key: PRNGKeyArray) -> Variables:
        encoder_key, generator_key = jax.random.split(key)
        frame = jnp.zeros((1, *self.grid, 2))
        (latent, _), encoder = self.encoder.init_with_output(encoder_key, frame)
        params = {"encoder": encoder["params"]}
        if not self.config.point:
            times = jnp.zeros((len(frame), self.config.method.time_inputs))
            params["generator"] = self.generator.init(generator_key, frame, times, latent)["params"]
        return {"params": params}

    def loss(
        self, variables: Variables, key: PRNGKeyArray, history: Frames, future: Frames
    ) -> Loss:
        """On the next frame only: the paper's algorithm 1."""
        dropout_key, method_key = jax.random.split(key)
        unroll = not on_cpu() and history.shape[1] <= MOST_UNROLLED_FRAMES
        memory, target = self.encode(variables, history, unroll), _to_planes(future[:, 0])
        latent, mean = self.encode_with(
            variables, "read", memory, True, rngs={"dropout": dropout_key}
        )
        mean_error = jnp.mean((mean - target) ** 2)
        if self.config.point:
            return mean_error, ({"error": mean_error}, {})
        centre, condition = self._centre_and_condition(latent, mean)

        def network(x: Image, times: Array, condition: Image) -> tuple[Image, None]:
            films = self.generate_with(variables, "embed_times", times)
            return self._body(variables, x, films, condition), None

        loss, (figures, _) = self.config.method.loss(
            network, method_key, target - centre, condition
        )
        if not self.config.prior:
            return loss, (figures, {})
        return loss + mean_error, (figures | {"mean_error": mean_error}, {})

    def prepare(self, variables: Variables) -> Variables:
        def ready(part: str, *example: Array) -> Any:
            weights = {"params": variables["params"][part]}
            return {part: prepared(getattr(self, part), weights, *example)["params"]}

        frame, latent = (jnp.zeros((1, *self.grid, n)) for n in (2, self.config.network.hidden))
        params = ready("encoder", frame)
        if not self.config.point:
            params |= ready(
                "generator", frame, jnp.zeros((1, self.config.method.time_inputs)), latent
            )
        return {"params": params}

    def forecast(
        self,
        variables: Variables,
        keys: DrawKeys | None,
        history: Frames,
        horizon: int,
        steps: int | None,
    ) -> Draws:
        """The paper's algorithm 2. The history is encoded once for all draws."""
        draws = 1 if keys is None else keys.shape[1]
        memory = jax.tree.map(lambda x: x.repeat(draws, axis=0), self.encode(variables, history))
        flat_keys = None if keys is None else keys.ravel()
        frames = self.roll_out(variables, flat_keys, memory, horizon, steps) / PLANE_SCALE
        csi = jax.lax.complex(frames[..., 0], frames[..., 1])
        return csi.reshape(len(history), draws, *csi.shape[1:])

    def roll_out(
        self,
        variables: Variables,
        keys: Array | None,
        memory: Memory,
        horizon: int,
        steps: int | None,
    ) -> Float[Array, "batch horizon antennas subcarriers 2"]:
        fold_in = jax.vmap(jax.random.fold_in, (0, None))
        network = self._network(variables, steps) if steps else None

        def step(memory: Memory, number: Array) -> tuple[Memory, Image]:
            frame_keys = None if keys is None else fold_in(keys, number)
            frame = self._next_frame(variables, network, frame_keys, memory, steps)
            return self.encode_with(variables, "step", memory, frame), frame

        return jax.lax.scan(step, memory, jnp.arange(horizon))[1].swapaxes(0, 1)

    def activations(self, draws: int) -> int:
        return draws * math.prod(self.grid) * 4 * self.config.network.hidden

    def encode(self, variables: Variables, history: Frames, unroll: bool = False) -> Memory:
        def step(memory: Memory, frame: Image) -> tuple[Memory, None]:
            return self.encode_with(variables, "step", memory, frame), None

        frames = _to_planes(history).swapaxes(0, 1)
        empty = self.encode_with(variables, "empty", frames[0])
        if unroll:
            return functools.reduce(lambda memory, frame: step(memory, frame)[0], frames, empty)
        # The gradient recomputes the gates, which would otherwise fill the memory.
        return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), empty, frames)[0]

    def encode_with(self, variables: Variables, method: str, *inputs: Any, **options: Any) -> Any:
        weights = {"params": variables["params"]["encoder"]}
        return self.encoder.apply(weights, *inputs, method=method, **options)

    def generate_with(self, variables: Variables, method: str, *inputs: Any) -> Any:
        weights = {"params": variables["params"]["generator"]}
        return self.generator.apply(weights, *inputs, method=method)

    def _next_frame(
        self,
        variables: Variables,
        network: Network | None,
        keys: Array | None,
        memory: Memory,
        steps: Any,
    ) -> Image:
        """Without keys, the frame that the generator makes from the middle of its noise."""
        latent, mean = self.encode_with(variables, "read", memory)
        if network is None:
            return mean
        noise = jnp.zeros_like(mean)
        if keys is not None:
            noise = jax.vmap(lambda key: jax.random.normal(key, mean.shape[1:]))(keys)
        centre, condition = self._centre_and_condition(latent, mean)
        return centre + self.config.method.sample(network, noise, condition, steps)

    def _centre_and_condition(self, latent: Image, mean: Image) -> tuple[Image, Image]:
        centre = jax.lax.stop_gradient(mean) if self.config.prior else jnp.zeros_like(mean)
        return centre, jnp.concatenate([centre, latent], axis=-1)

    def _network(self, variables: Variables, steps: int) -> Network:
        """Every frame is sampled at the same times, so they are embedded once."""
        films = self.generate_with(variables, "embed_times", self.config.method.step_times(steps))
        return Network(functools.partial(self._body, variables), embed_times=lambda _: films)

    def _body(self, variables: Variables, x: Image, films: Any, condition: Image) -> Image:
        """Both methods run on the residual Y − μ.

        μ-Diffusion shows its generator that residual. μ-MeanFlow's path from μ + ε to Y is the
        residual's path moved by μ, so its generator gets μ added back.
        """
        centre, latent = condition[..., :2], condition[..., 2:].astype(self.generator.dtype)
        x = x + centre if isinstance(self.config.method, MeanFlow) else x
        return self.generate_with(variables, "body", x, films, latent)


def _to_planes(csi: Array) -> Array:
    return PLANE_SCALE * jnp.stack([csi.real, csi.imag], axis=-1)
