"""Training over links of many shapes, which take turns. Each is a program of its own."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jchgen.forecast.any_link.filtering import Forecast, History, Network
from jchgen.forecast.cells import TRAINING_GRIDS
from jchgen.methods.interface import Loss
from jchgen.radio.panels import Panel
from jchgen.simulate.random_links import RandomLink
from jchgen.training.step import Variables

SNR_DB = (-10.0, 35.0)

_PAPER = RandomLink(Panel(1, 16), 16, 30, 10, (0.02, 0.15), (0.03, 0.3), odd=0.03, standard=0.5)
_MACRO = RandomLink(Panel(2, 8, 2), 12, 10, 4, (0.05, 0.45), (0.02, 0.5), odd=0.04, standard=0.1)
# A link, the panel that the model is told of, and the sequences in a step.
LINKS = [
    (_PAPER, _PAPER.panel, 4),
    (_MACRO, _MACRO.panel, 3),
    (RandomLink(Panel(1, 3), 30, 32, 16, odd=0.2), Panel(1, 3), 8),
    (RandomLink(Panel(1, 1), 1, 14, 32), Panel(1, 1), 128),
    (RandomLink(Panel(2, 2, 2), 6, 128, 32), Panel(1, 8), 8),
    (RandomLink(Panel(4, 8), 8, 5, 3), Panel(4, 8), 4),
    (RandomLink(Panel(1, 2, 2), 128, 20, 8, delay_spread=(0.001, 0.1)), Panel(1, 2, 2), 2),
    (RandomLink(Panel(4, 8, 2), 3, 48, 20), Panel(1, 64), 4),
]
# The commonest links get the most steps.
TURNS = 0, 1, 2, 0, 3, 1, 4, 0, 5, 1, 6, 0, 7


def loss(
    network: Callable[[Variables], Network],
    link: RandomLink,
    told: Panel,
    count: int,
    variables: Variables,
    key: PRNGKeyArray,
    batch: dict[str, Array],
) -> Loss:
    each = partial(_sequence_loss, network(variables), link, told)
    value, error = jax.vmap(each)(jax.random.split(key, count))
    return value.mean(), ({"error": error.mean()}, {})


def _sequence_loss(
    network: Network, link: RandomLink, told: Panel, key: PRNGKeyArray
) -> tuple[Array, Array]:
    link_key, snr_key, noise_key, draw_key = jax.random.split(key, 4)
    csi, times, measured = link.sequence(link_key)
    (past, future), (times, ahead) = (jnp.split(x, [link.history]) for x in (csi, times))
    snr_db = SNR_DB[0] + (SNR_DB[1] - SNR_DB[0]) * jax.random.uniform(snr_key) ** 0.7
    past += jax.random.normal(noise_key, past.shape, past.dtype) * 10 ** (-snr_db / 20)
    seen = measured.astype(jnp.float32)
    past *= seen[:, None, None]
    unit = jax.lax.rsqrt(jnp.mean(abs(past) ** 2) / seen.mean())
    history = History.of(past * unit, times, seen)
    forecast = Forecast.of(network, history, ahead, told, TRAINING_GRIDS)
    return forecast.loss(draw_key, forecast.mean - future * unit)
