import itertools
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Dataset
from jchgen.nets.unet import UNet
from jchgen.site.evaluation import metrics
from jchgen.site.flow import FlowFamily
from jchgen.site.training import train
from jchgen.tasks import load_config


@pytest.fixture(scope="module", params=["site_run", "fast_run"])
def model(request):
    return jchgen.load(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def test(make_samples):
    return make_samples(200, seed=1)


def cosine(site, truth, generated):
    return metrics.per_channel(site, truth, np.asarray(generated)[:, None])["cosine"].mean()


def assert_has_the_beams(model, test, channels):
    """No point source gives the paths at y < 0, so a twin spreads its draws there."""
    rows = test["positions"][:, 1] > (10 if model.is_twin else -np.inf)
    least = 0.995 if model.is_twin else 0.97
    assert cosine(model.site, test["channels"][rows], np.asarray(channels)[rows]) > least
    assert cosine(model.site, test["channels"], channels) > 0.95


def test_new_positions_get_their_beams_and_gains_at_a_random_phase(model, test):
    channels = model.sample(test["positions"])
    assert (channels.shape, channels.dtype) == ((200, 2, 8), np.complex64)
    assert_has_the_beams(model, test, channels)
    gain = np.linalg.norm(channels, axis=(1, 2)) / np.linalg.norm(test["channels"], axis=(1, 2))
    assert np.median(abs(20 * np.log10(gain))) < 0.5
    draws = model.sample(test["positions"][:1], draws=500)[0, :, 0, 0]
    assert abs(draws.mean()) < 0.15 * abs(draws).mean()


def test_a_channel_depends_only_on_seed_row_and_draw(model, test):
    positions = test["positions"]
    whole = model.sample(positions, draws=30, seed=4)
    piece = model.sample(positions[150:153], draws=2, seed=4, first=150)
    np.testing.assert_allclose(piece, whole[150:153, :2], atol=2e-8)
    np.testing.assert_allclose(model.sample(positions, seed=4), whole[:, 0], atol=2e-8)
    assert not np.allclose(model.sample(positions, seed=5), whole[:, 0], atol=1e-6)


def test_new_counts_do_not_recompile(site_run, monkeypatch):
    model = jchgen.load(site_run)
    chex.clear_trace_counter()
    # Batches of 1, 2, 32, 512 and 8,192.
    monkeypatch.setattr(FlowFamily, "channels", chex.assert_max_traces(FlowFamily.channels, 5))
    for count in (1, 2, 3, 17, 100, 101, 999, 5000, 5001, 20_000):
        assert len(model.sample(model.draw_positions(count))) == count


def test_the_pure_form_works_under_jit_and_vmap(model, test):
    keys = jax.random.split(jax.random.key(0), 200)
    batched = jax.jit(model.generate)(keys[0], test["positions"])
    mapped = jax.jit(jax.vmap(model.generate))(keys, test["positions"])
    assert_has_the_beams(model, test, batched)
    assert_has_the_beams(model, test, mapped)


@pytest.mark.parametrize(
    ("positions", "options", "message"),
    [
        ([1.0, 2.0], {}, r"shape \(2,\)"),
        ([[1.0, 2.0], [np.nan, 0.0]], {}, "row 1"),
        ([[1.0, 2.0]], {"draws": 0}, "draws"),
        ([[1.0, 2.0]], {"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_named(model, positions, options, message):
    with pytest.raises(UserError, match=message):
        model.sample(positions, **options)


@pytest.mark.slow
def test_training_in_bfloat16_is_as_faithful(tmp_path, site, make_samples, small_config, test):
    dataset = Dataset.in_memory("site", site, make_samples(400))
    train(replace(small_config, precision="bfloat16", validations=0), dataset, tmp_path)
    assert cosine(site, test["channels"], jchgen.load(tmp_path).sample(test["positions"])) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cfmm", "cddim"])
def test_the_papers_configs_learn_at_a_small_width(tmp_path, site, make_samples, test, name):
    config = load_config(name)
    assert config.total_steps(200) == 6000
    optimizer = replace(config.optimizer, learning_rate=5e-3, decay="cosine")
    config = replace(
        config, network=UNet(16), optimizer=optimizer, batch_size=16, steps=1500, validations=0
    )
    train(config, Dataset.in_memory("site", site, make_samples(400)), tmp_path)
    channels = jchgen.load(tmp_path).sample(test["positions"], steps=10)
    at_other_positions = cosine(site, test["channels"], channels[::-1])
    assert cosine(site, test["channels"], channels) > at_other_positions + 0.2


def test_batches_are_the_rows_of_sample_and_stay_on_the_device(site_run):
    model = jchgen.load(site_run)
    batches = list(itertools.islice(model.batches(8, seed=2, first=5), 3))
    assert all(isinstance(channels, jax.Array) for channels, _ in batches)
    channels, positions = map(np.concatenate, zip(*batches, strict=True))
    np.testing.assert_array_equal(positions, model.draw_positions(29, seed=2)[5:])
    np.testing.assert_allclose(channels, model.sample(positions, seed=2, first=5), atol=1e-8)


def test_samples_may_be_changed_in_place(model, test):
    for count in (1, 200):
        assert model.sample(test["positions"][:count]).flags.writeable


@pytest.mark.parametrize("batch", [1, 4, 16])
def test_a_batch_may_begin_amid_a_positions_draws(site_run, test, batch):
    model, positions = jchgen.load(site_run), test["positions"][:9]
    expected = model.sample(positions, draws=7, first=3)
    model.full_batch = batch
    np.testing.assert_allclose(model.sample(positions, draws=7, first=3), expected, atol=2e-8)
