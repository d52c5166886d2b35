"""CSI compression (section VI-A of the site paper): CRNet, beside PCA with as long a code."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jchgen.data.dataset import Columns
from jchgen.downstream.arms import Channels, make_arms
from jchgen.downstream.real_data import RealData
from jchgen.downstream.settings import Compression
from jchgen.downstream.trial import Contest, Outcome, Scores, run_contests
from jchgen.inference.batching import in_batches, window
from jchgen.methods.interface import Loss
from jchgen.nets.crnet import CrNet, code_size
from jchgen.radio.beamspace import codebook, to_beams
from jchgen.radio.panels import Site
from jchgen.training.step import Objective, Variables

FINAL_RATE_SHARE = 0.01
TEST_BATCH = 256
FLOOR_DB = -100.0


def compare(real_data: RealData, settings: Compression, out: Path) -> Outcome:
    arms = make_arms(real_data, settings, pretrain=False)
    test = real_data.test["channels"]
    scores = run_contests([crnet(real_data.site, settings, test)], real_data, arms, settings, out)
    scores["PCA"] = {arm: [{"nmse_db": pca_nmse_db(arm.channels, test)}] for arm in arms}
    return Outcome(real_data, arms, scores, {})


def crnet(site: Site, settings: Compression, test: Channels) -> Contest:
    """For a wideband site, the rows of its channels are delay taps."""
    network = CrNet(angle_delay=site.subcarriers_hz is not None)

    def prepare(samples: Columns) -> Columns:
        values = samples["channels"].astype(np.complex128)
        if settings.domain == "beams":
            values = (
                values @ codebook(site.panels.bs) if network.angle_delay else to_beams(site, values)
            )
        values /= abs(values).max(axis=(1, 2), keepdims=True)
        return {"images": (np.stack([values.real, values.imag], -1) / 2 + 0.5).astype(np.float32)}

    def initialise(key: PRNGKeyArray) -> Variables:
        return dict(network.init(key, jnp.zeros((1, *test.shape[1:], 2))))

    def loss(variables: Variables, _: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
        output, updated = network.apply(variables, batch["images"], True, mutable=["batch_stats"])
        return jnp.mean((output - batch["images"]) ** 2), ({}, updated)

    images, reconstruct = prepare({"channels": test})["images"], jax.jit(network.apply)

    def score(variables: Variables, _: int) -> Scores:
        output = in_batches(
            lambda *rows: reconstruct(variables, window(images, *rows)), len(images), TEST_BATCH
        )
        return {"nmse_db": nmse_db(images - 0.5, output - 0.5)}

    def optimizer(steps: int) -> optax.GradientTransformation:
        rate = optax.cosine_decay_schedule(settings.learning_rate, steps, FINAL_RATE_SHARE)
        return optax.adam(rate)

    return Contest("CRNet", Objective(initialise, loss), optimizer, prepare, score)


def pca_nmse_db(train: Channels, test: Channels) -> float:
    """Keep the projections on the strongest complex directions of the unit-norm samples."""
    fitted, tested = (x.reshape(len(x), -1).astype(np.complex128) for x in (train, test))
    fitted /= np.linalg.norm(fitted, axis=1, keepdims=True)
    kept = max(code_size(*train.shape[1:]) // 2, 1)
    if len(fitted) > fitted.shape[1]:  # the same directions, from a smaller matrix
        fitted = fitted.conj().T @ fitted
    basis = np.linalg.svd(fitted, full_matrices=False)[2][:kept]
    return nmse_db(tested, tested @ basis.conj().T @ basis)


def nmse_db(truth: np.ndarray, estimate: np.ndarray) -> float:
    """Eq. 22: the mean of each sample's own ratio."""
    error, power = (
        (abs(x.reshape(len(x), -1)) ** 2).sum(axis=1, dtype=float)
        for x in (estimate - truth, truth)
    )
    return float(10 * np.log10(np.mean(error / power) + 10 ** (FLOOR_DB / 10)))
