"""Beam alignment (section VI-B of the site paper), between its bound and a genie's Fourier beam."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jchgen.data.dataset import Columns
from jchgen.downstream.arms import Channels, make_arms
from jchgen.downstream.real_data import RealData
from jchgen.downstream.settings import Alignment
from jchgen.downstream.trial import Contest, Outcome, Scores, run_contests
from jchgen.methods.interface import Loss
from jchgen.nets.aligner import Aligner, beamforming_gain
from jchgen.radio.beamspace import to_beams
from jchgen.radio.panels import Site
from jchgen.training.step import Objective, Variables

LEARNING_RATE = 1e-3
# Past this, a probe is noise alone either way, and float32 would overflow.
MOST_NOISE = 1e6


def compare(real_data: RealData, settings: Alignment, out: Path) -> Outcome:
    arms = make_arms(real_data, settings, pretrain=True)
    site, test = real_data.site, real_data.test["channels"]
    contests = [aligner(site, settings, probes, test) for probes in sorted(set(settings.probes))]
    scores = run_contests(contests, real_data, arms, settings, out)
    return Outcome(real_data, arms, scores, references(site, settings, test))


def references(site: Site, settings: Alignment, test: Channels) -> dict[str, Scores]:
    channels = test.astype(np.complex128)
    gains = {
        "MRT+MRC": np.linalg.norm(channels, ord=2, axis=(1, 2)) ** 2,
        "genie Fourier": (abs(to_beams(site, channels)) ** 2).max(axis=(1, 2)),
    }
    return {name: snr_scores(settings, gain) for name, gain in gains.items()}


def snr_scores(settings: Alignment, gains: Float[np.ndarray, " users"]) -> Scores:
    """The mean in dB, as in the paper's code, and the linear mean of its eq. 25."""
    snr = np.maximum(gains, np.finfo(float).tiny) * _sent_over_noise(settings)
    return {
        "snr_db": float(np.mean(10 * np.log10(snr))),
        "linear_snr_db": float(10 * np.log10(np.mean(snr))),
    }


def aligner(site: Site, settings: Alignment, probes: int, test: Channels) -> Contest:
    network = Aligner(probes)

    def prepare(samples: Columns) -> Columns:
        """Unit-norm channels, so that each user counts alike, each with the noise at its scale."""
        norms = _norms(samples["channels"])
        noise = 1 / (norms * np.sqrt(_sent_over_noise(settings) * settings.spreading_gain))
        return {
            "channels": (samples["channels"] / norms[:, None, None]).astype(np.complex64),
            "noise": np.minimum(noise, MOST_NOISE).astype(np.float32),
        }

    def initialise(key: PRNGKeyArray) -> Variables:
        channels = jnp.ones((1, *site.channel_shape), jnp.complex64)
        return dict(network.init(key, channels, jnp.ones((1, probes), jnp.complex64)))

    @jax.jit
    def gains(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Array:
        channels, deviation = batch["channels"], batch["noise"][:, None]
        noise = deviation * jax.random.normal(key, (len(channels), probes), jnp.complex64)
        return beamforming_gain(channels, *network.apply(variables, channels, noise))

    def loss(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
        return -gains(variables, key, batch).mean(), ({}, {})

    tested, power = prepare({"channels": test}), _norms(test) ** 2

    def score(variables: Variables, seed: int) -> Scores:
        test_key = jax.random.key(np.uint32(2**31 + seed % 2**31))
        return snr_scores(settings, np.asarray(gains(variables, test_key, tested)) * power)

    objective = Objective(initialise, loss)
    return Contest(str(probes), objective, lambda _: optax.amsgrad(LEARNING_RATE), prepare, score)


def _norms(channels: Channels) -> Float[np.ndarray, " n"]:
    return np.linalg.norm(channels.astype(np.complex128), axis=(1, 2))


def _sent_over_noise(settings: Alignment) -> float:
    return 10 ** ((settings.power_dbm - settings.noise_dbm) / 10)
