"""The twin's interfaces, mostly on the wideband yard, whose true channels are known everywhere."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.io import loadmat

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Dataset, gain_db
from jchgen.radio.panels import Panel, Site
from jchgen.radio.paths import response
from jchgen.radio.subcarriers import even_grid
from jchgen.site.evaluation import metrics
from tests import yard

WHERE = yard.positions(64, 1)
LIT = WHERE[:, 1] - yard.ORIGIN[1] > -12
TONES = np.array(yard.SITE.subcarriers_hz)
MOVING = "--count", 3, "--frames", 8, "--frame-period-s", 1e-3, "--speed-kmh", 10, 30


@pytest.fixture(scope="module")
def twin(twin_run):
    return jchgen.load(twin_run)


@pytest.fixture(scope="module", params=["twin_run", "fast_run"])
def either(request):
    return jchgen.load(request.getfixturevalue(request.param))


def assert_close(made, expected, share=2e-3):
    np.testing.assert_allclose(made, expected, atol=share * abs(expected).max())


@pytest.mark.slow
def test_the_gains_that_are_fitted_do_not_depend_on_the_batch(twin_run, monkeypatch):
    family, losses = (model := jchgen.load(twin_run)).family, []
    batch = {"row": np.arange(64)}
    for size in (16, 256):
        monkeypatch.setattr("jchgen.site.twin.family.full_batch", lambda _, size=size: size)
        objective, *_ = family.objective(None, None)
        losses.append(float(objective.loss(model.variables, jax.random.key(0), batch)[0]))
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_the_best_guess_is_the_true_channel_with_its_phase_and_gain(twin):
    truth, guess = yard.channels(WHERE[LIT]), twin.best_guess(WHERE)[LIT]
    assert np.median(yard.match(truth, guess)) > 0.99
    assert np.median(gain_db(guess - truth) - gain_db(truth)) < -17


def test_draws_are_near_the_truth_and_as_spread_as_they_err(twin):
    draws = twin.sample(WHERE, draws=8)
    assert (draws.shape, draws.dtype) == ((64, 8, 4, 8, 24), np.complex64)
    scores = metrics.summarise(metrics.per_channel(yard.SITE, yard.channels(WHERE), draws))
    assert scores["match"] > 0.85
    assert scores["spread_over_error"] > 0.8
    assert 0.8 < scores["gain_coverage"] < 1.25
    assert_close(twin.sample(WHERE[32:], draws=2, first=32), draws[32:, :2])


def test_a_training_user_gets_its_own_channel(twin):
    known = yard.positions(60, 0)
    assert_close(twin.sample(known), yard.channels(known), 0.01)


def test_sources_are_found_to_the_centimetre_and_a_wrapped_delay_is_unwrapped(twin):
    atlas = twin.family.tables
    source, strong = atlas.fronts.source, abs(atlas.gains[..., 0]) > 0.05
    places = (atlas.place[:, None] + source.place + twin.site_map.origin - yard.ORIGIN)[strong]
    for image, *_ in yard.IMAGES:
        assert np.sum(np.linalg.norm(places - image, axis=1) < 0.05) > 35
    assert np.sum(np.linalg.norm(places[:, :2] - yard.EDGE[:2], axis=1) < 0.05) > 35
    # Only the true delays give the channel between the subcarriers.
    between = TONES + 0.75e6
    guess = twin.best_guess(WHERE, subcarriers_hz=between)
    assert np.median(yard.match(yard.channels(WHERE, between), guess)[LIT]) > 0.99


def test_a_walk_through_a_world_never_jumps(either):
    start, end = either.draw_positions(2, seed=1)
    end = start + (end - start) * 25 / np.linalg.norm(end - start)

    def steps(route):
        walk = either.sample(route, consistent=True, seed=3).reshape(len(route), -1)
        return np.linalg.norm(np.diff(walk, axis=0), axis=1) / np.linalg.norm(walk[1:], axis=1)

    route = np.linspace(start, end, 2**14)
    changes = steps(route)
    radians = 2 * np.pi * 25 / 2**14 * either.site.carrier_hz / yard.LIGHT
    assert 0.1 * radians < np.percentile(changes, 99) < 1.1 * radians
    # A jump would be among the largest steps, and would not shrink when that is divided.
    for worst in changes.argsort()[-4:]:
        assert steps(np.linspace(*route[worst : worst + 2], 64)).max() < changes[worst] / 20


def test_a_world_does_not_depend_on_the_other_positions_and_draws_differ(either):
    where = either.draw_positions(64)
    worlds = either.sample(where, draws=2, consistent=True)
    assert_close(either.sample(where[::-1], draws=2, consistent=True, first=9), worlds[::-1])
    assert not np.allclose(worlds[:, 0], worlds[:, 1], atol=1e-3 * abs(worlds).max())
    alone = either.sample(where[:1].repeat(64, axis=0))
    assert not np.allclose(alone[0], alone[1], atol=1e-3 * abs(alone).max())


def test_paths_make_the_sampled_channels_also_as_sionnas_a_and_tau(twin):
    paths, channels = twin.paths(WHERE, draws=2, seed=5), twin.sample(WHERE, draws=2, seed=5)
    assert_close(response(paths, yard.SITE.panels, TONES), channels)
    a, tau = twin.to_sionna(paths)
    assert (a.shape, tau.shape) == ((128, 1, 4, 1, 8, 32, 1), (128, 1, 1, 32))
    tones = np.exp(-2j * np.pi * tau[:, 0, 0, :, None] * TONES)
    assert_close((a[:, 0, :, 0, :, :, 0] @ tones[:, None]).reshape(channels.shape), channels)
    strongest = abs(paths.gains[LIT, 0, :, 0, 0]).argmax(axis=1)
    arrivals = paths.arrivals[LIT, 0][np.arange(LIT.sum()), strongest]
    assert np.median(abs(arrivals - yard.paths(WHERE[LIT]).arrivals[:, 0]).max(axis=1)) < 0.01


def test_moving_users_have_the_true_doppler(twin):
    tracks = WHERE[LIT, None] + np.arange(8)[:, None] * [0.003, 0.004, 0]
    csi = twin.sequences(tracks)
    truth = yard.channels(tracks.reshape(-1, 3)).reshape(csi.shape)
    assert csi.shape == (LIT.sum(), 8, 32, 24)
    made, true = (
        (x[:, :1].conj() * x).sum((2, 3)) / (abs(x[:, :1]) ** 2).sum((2, 3)) for x in (csi, truth)
    )
    assert np.median(abs(made - true)[:, -1]) < 0.1


def test_a_narrowband_twin_has_a_best_guess_paths_and_doppler(fast_run, make_samples):
    model, test = jchgen.load(fast_run), make_samples(64, seed=1)
    where = test["positions"]
    assert np.median(yard.match(test["channels"], model.best_guess(where))) > 0.98
    assert_close(response(model.paths(where), model.site.panels), model.sample(where), 0.01)
    # A quarter of a wavelength towards the BS.
    ahead = (model.site.bs_position - where)[test["los"]]
    ahead *= yard.LIGHT / 3.5e9 / 4 / np.linalg.norm(ahead, axis=1, keepdims=True)
    csi = model.sequences(np.stack([where[test["los"]], where[test["los"]] + ahead], axis=1))
    turn = np.angle((csi[:, 0].conj() * csi[:, 1]).sum(axis=(1, 2)))
    assert np.median(abs(turn - np.pi / 2)) < 0.1


def test_the_pure_calls_keep_the_millimetres_of_map_coordinates(twin):
    def walk(model, key, positions):
        return response(model.paths_at(model.realise(key), positions), model.site.panels, TONES)

    made = jax.jit(walk)(twin, jax.random.key(0), twin.localise(WHERE))
    truth = yard.channels(WHERE)
    assert np.median((gain_db(np.asarray(made) - truth) - gain_db(truth))[LIT]) < -12
    with pytest.raises(UserError, match="localise"):
        jax.jit(twin.generate)(jax.random.key(0), WHERE)


def test_the_command_writes_every_kind_of_output(jchgen_command, twin_run, twin, capsys):
    np.save("users.npy", WHERE)
    sample = "sample", twin_run, "--positions", "users.npy"
    jchgen_command(*sample, "--best-guess", "--out", "best.npz")
    assert_close(np.load("best.npz")["channels"], twin.best_guess(WHERE))
    jchgen_command(*sample, "--consistent", "--draws", 2, "--out", "worlds")
    worlds = jchgen.read("worlds").arrays()["channels"]
    assert_close(worlds, twin.sample(WHERE, draws=2, consistent=True))
    jchgen_command(*sample, "--paths", "--out", "paths.mat")
    np.testing.assert_allclose(loadmat("paths.mat")["delays_s"], twin.paths(WHERE).delays_s)

    jchgen_command("sample", twin_run, *MOVING, "--out", "moving.npz")
    moving, dataset = np.load("moving.npz"), jchgen.read("moving.npz")
    assert (dataset.info.frame_period_s, dataset.info.subcarriers_hz) == (1e-3, tuple(TONES))
    speeds = np.linalg.norm(np.diff(moving["tracks"], axis=1), axis=-1) * 3600
    assert 10 <= speeds.min() < speeds.max() <= 30
    np.savetxt("route.csv", moving["tracks"].reshape(-1, 3), delimiter=",")
    for given in (("moving.npz",), ("route.csv", "--frames", 8)):
        jchgen_command("sample", twin_run, "--tracks", *given, "--out", "again.npz", "--overwrite")
        assert_close(np.load("again.npz")["csi"], moving["csi"])
    jchgen_command("sample", twin_run, *MOVING, "--out", "moving")
    assert_close(jchgen.read("moving").arrays()["csi"], moving["csi"])

    capsys.readouterr()
    grid = "--subcarriers", 6, "--subcarrier-spacing-hz", 12e6
    jchgen_command(*sample, *grid, "--out", "wider.npz")
    assert "3 of 6 subcarriers are outside the measured band" in capsys.readouterr().err
    assert np.load("wider.npz")["extrapolated"].all()
    assert jchgen.read("wider.npz").info.subcarriers_hz == even_grid(6, 12e6)
    assert not twin.is_extrapolated(even_grid(300, 120e3)).any()


@pytest.mark.parametrize(
    ("run", "flags", "message"),
    [
        ("site_run", ("--count", 2, "--consistent"), "train --config site_fast"),
        ("site_run", MOVING, "train --config site_fast"),
        (
            "fast_run",
            ("--count", 2, "--subcarriers", 2, "--subcarrier-spacing-hz", 1e6),
            "no delays",
        ),
        ("fast_run", ("--count", 2, "--best-guess", "--draws", 2), "--draws does not apply"),
        ("fast_run", MOVING[:4], "--frame-period-s and --speed-kmh"),
        ("fast_run", (*MOVING[:-2], 30, 10), "the lowest speed, then"),
        ("fast_run", ("--count", 2, "--paths"), "paths go into an .npz"),
    ],
)
def test_what_a_run_cannot_give_is_refused_by_name(refusal, request, run, flags, message):
    assert message in refusal("sample", request.getfixturevalue(run), *flags, "--out", "out")


def test_noisy_users_without_a_clock_or_geometry_and_with_an_empty_subcarrier(tmp_path, capsys):
    where, rng = yard.positions(60, 0), np.random.default_rng(0)
    channels = yard.channels(where) * np.exp(2j * np.pi * rng.random((60, 1, 1, 1)))
    channels *= np.exp(2j * np.pi * rng.uniform(0, 1e-7, (60, 1, 1, 1)) * TONES)
    noise = rng.normal(size=(*channels.shape, 2)) @ [1, 1j]
    channels += noise * 10 ** ((gain_db(channels) - 23) / 20)[:, None, None, None]
    columns = {"channels": (channels * (TONES != 0)).astype(np.complex64), "positions": where}
    dataset = Dataset.in_memory("noisy", replace(yard.SITE, bs_position=None), columns)
    guess = jchgen.fit(dataset, tmp_path, holdout=0).best_guess(WHERE)
    assert "no common clock" in capsys.readouterr().err
    truth, nearest = yard.channels(WHERE), np.linalg.norm(WHERE[:, None] - where, axis=2).argmin(1)
    ours, copied = (
        metrics.per_channel(yard.SITE, truth, x[:, None])["match"].mean()
        for x in (guess, channels[nearest].astype(np.complex64))
    )
    assert ours > copied + 0.1


@pytest.mark.slow
def test_an_exported_twin_samples_alike(jchgen_command, twin_run, twin, tmp_path):
    jchgen_command("export", "model", twin_run, "--origin", *yard.ORIGIN, "--out", tmp_path / "x")
    exported = jax.export.deserialize(bytearray((tmp_path / "x").read_bytes()))
    made = exported.call(np.int32(3), (WHERE - yard.ORIGIN).astype(np.float32))
    assert np.median(yard.match(twin.sample(WHERE, seed=3), np.asarray(made))) > 0.999


@pytest.mark.slow
def test_a_predictor_trains_on_moving_users_as_they_are(jchgen_command, twin_run):
    moving = "--count", 24, "--frames", 40, *MOVING[4:]
    jchgen_command("sample", twin_run, *moving, "--out", "moving")
    jchgen_command(
        "train", "--data", "moving", "--init", "pretrained", "--steps", 2, "--workdir", "run"
    )
    csi = jchgen.read("moving").arrays()["csi"][:4]
    forecast = jchgen.load("run").predict(csi[:, :30], draws=None)
    assert np.median(gain_db(forecast[:, 0] - csi[:, 30]) - gain_db(csi[:, 30])) < -10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bs", "ue", "tones", "users"),
    [
        (Panel(1, 4, 2), Panel(1, 1), (-9e6, -4.3e6, 0.4e6, 1e6, 5.9e6, 7e6, 11.1e6, 14e6), 20),
        (Panel(2, 4), Panel(2, 2), (1e6,), 20),
        (Panel(2, 4), Panel(2, 2), tuple(TONES), 2),
    ],
    ids=["uneven tones and two polarisations", "one tone", "two users"],
)
def test_odd_sites_give_their_users_back(tmp_path, bs, ue, tones, users):
    site, where = Site(bs, ue, subcarriers_hz=tones), yard.positions(users, 0)
    paths = yard.paths(where)
    paths = paths._replace(gains=paths.gains * np.array([1, 0.5j])[: bs.polarisations])
    channels = response(paths, site.panels, np.array(tones)).astype(np.complex64)
    dataset = Dataset.in_memory("odd", site, {"channels": channels, "positions": where})
    model = jchgen.fit(dataset, tmp_path, holdout=0)
    assert np.median(yard.match(channels, model.best_guess(where))) > 0.9
    assert np.isfinite(gain_db(model.sample(WHERE * (1, 1.001, 1)))).all()
    with pytest.raises(UserError, match="--carrier-hz"):
        model.sequences(where)
