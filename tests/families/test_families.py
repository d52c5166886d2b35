"""What all families share: how one is added, which flags it takes, and its pure sampler."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.families import FAMILIES
from jchgen.tasks import load_config, train
from jchgen.training.scoring import Name, variants

HERE = Path(__file__).parent
RELEASED = HERE.parent / "released"
STORED = np.load(RELEASED / "format2/expected.npz")
POSITIONS, HISTORY = STORED["positions"][:4].astype(np.float32), STORED["csi"][:2, :8]
RUNS = {
    "paths": RELEASED / "format2/site_fast",
    "flow": RELEASED / "format2/cfmm",
    "any_link": "pretrained",
    "wiener": RELEASED / "format2/forecast_fast",
    "autoregressive": RELEASED / "format2/forecast_meanflow",
}
CONVLSTM = RELEASED / "format3/convlstm"
WITHOUT_STEPS = [RUNS["paths"], RUNS["wiener"], CONVLSTM]


def test_a_site_family_is_one_file_and_one_line(jchgen_command, monkeypatch, site_file):
    monkeypatch.setitem(FAMILIES, "rayleigh", "tests.families.rayleigh:Rayleigh")
    flags = "--data", site_file, "--first-guess-db", -60
    jchgen_command("train", "--config", HERE / "rayleigh.py", *flags)
    jchgen_command("sample", "runs/rayleigh", "--count", 1000, "--out", "out.npz")
    made, real = (np.mean(abs(np.load(path)["channels"]) ** 2) for path in ("out.npz", site_file))
    assert made == pytest.approx(real, rel=0.15)
    assert jchgen.load("runs/rayleigh").config.first_guess_db == -60

    jchgen_command("export", "model", "runs/rayleigh", "--out", "model.jax")
    exported = jax.export.deserialize(bytearray(Path("model.jax").read_bytes()))
    np.testing.assert_allclose(
        exported.call(np.int32(3), POSITIONS),
        jchgen.load("runs/rayleigh").sample(POSITIONS, seed=3),
        rtol=1e-4,
    )


def turning(radians):
    start = np.random.default_rng(0).uniform(0, 7, (40, 1, 2, 3))
    return 1e-5 * np.exp(1j * (start + radians * np.arange(6)[:, None, None]))


@pytest.fixture
def fit_rotation(jchgen_command, monkeypatch):
    monkeypatch.setitem(FAMILIES, "rotation", "tests.families.rotation:Rotation")
    config = str(HERE / "rotation.py")
    return lambda csi, run, **settings: jchgen.fit(jchgen.from_arrays(csi), run, config, **settings)


def test_a_forecast_family_is_one_file_and_one_line(jchgen_command, fit_rotation):
    fit_rotation(csi := turning(0.4), "run")
    np.savez("history.npz", csi=csi[:, :4])
    jchgen_command("predict", "run", "--history", "history.npz", "--draws", 2, "--out", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["csi"][:, 1], csi[:, 4:], rtol=0.02)


def test_fine_tuning_starts_from_a_runs_weights_at_a_tenth_of_the_rate(fit_rotation):
    first = fit_rotation(turning(0.4), "first")
    tuned = fit_rotation(turning(0.8), "tuned", init="first", steps=1)
    # Adam's first update is as long as its rate.
    moved = tuned.variables["params"]["radians"] - first.variables["params"]["radians"]
    assert moved == pytest.approx(0.1 * first.config.optimizer.learning_rate, rel=0.01)


def test_a_family_that_is_not_listed_is_named(refusal, tmp_path):
    assert "kind is 'rayleigh'" in refusal("train", "--config", HERE / "rayleigh.py")
    run = shutil.copytree(RUNS["wiener"], tmp_path / "run")
    header = json.loads((run / "config.json").read_text())
    header |= {"format_version": 4, "config": header["config"] | {"kind": "later"}}
    (run / "config.json").write_text(json.dumps(header))
    assert "kind is 'later'" in refusal("export", "model", run, "--out", "model.jax")


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_model_that_passes_through_jit_leaves_no_constants(kind, request):
    model, key = (
        jchgen.load(RUNS.get(kind) or request.getfixturevalue("fast_run")),
        jax.random.key(0),
    )
    given = POSITIONS if model.config.task == "site" else HISTORY
    assert model.config.kind == kind
    own = {np.asarray(x).tobytes() for x in jax.tree.leaves((model, model.family.fitted))}

    def own_bytes_in(function, *arguments):
        constants = (np.asarray(x).tobytes() for x in jax.make_jaxpr(function)(*arguments).consts)
        return sum(len(x) for x in constants if x in own)

    assert own_bytes_in(type(model).generate, model, key, given) <= 24  # a site's origin
    assert own_bytes_in(model.generate, key, given) > 4000


@pytest.mark.parametrize(
    "run",
    [RUNS["paths"], CONVLSTM, pytest.param(RUNS["wiener"], marks=pytest.mark.slow)],
    ids=lambda run: run.name,
)
def test_other_weights_take_effect_without_another_trace(run, monkeypatch):
    model, key = jchgen.load(run), jax.random.key(0)
    other = model.of(model.family, jax.tree.map(lambda x: x / 2, model.variables))
    given, call = (POSITIONS, "sample") if model.task == "site" else (HISTORY, "predict")
    closed_over = jax.jit(model.generate)(key, given)

    chex.clear_trace_counter()
    family = type(model.family)
    monkeypatch.setattr(family, "sample", chex.assert_max_traces(family.sample, 2), raising=False)
    pure = jax.jit(type(model).generate)
    chex.assert_trees_all_close(
        pure(model, key, given), closed_over, atol=1e-4 * abs(closed_over).max()
    )
    assert (pure(other, key, given) != pure(model, key, given)).any()
    assert (getattr(other, call)(given) != getattr(model, call)(given)).any()


@pytest.mark.parametrize("run", WITHOUT_STEPS, ids=lambda run: run.name)
def test_steps_are_refused_where_a_model_has_none(refusal, run):
    model, key = jchgen.load(run), jax.random.key(0)
    np.savez("history.npz", csi=HISTORY)
    if model.config.task == "site":
        command = "sample", run, "--count", 2
        calls = {model.sample: [POSITIONS], model.generate: [key, POSITIONS], model.batches: [2]}
    else:
        command = "predict", run, "--history", "history.npz"
        calls = {model.predict: [HISTORY], model.generate: [key, HISTORY], model.stream: []}
    for words in (command, ("export", "model", run), ("evaluate", run)):
        assert "--steps does not apply" in refusal(*words, "--steps", 1, "--out", "out")
    for call, arguments in calls.items():
        with pytest.raises(UserError, match="--steps does not apply"):
            call(*arguments, steps=5)


def test_steps_apply_to_those_of_the_compared_runs_that_have_them():
    assert variants([False, True], [2, 5]) == [[None], [2, 5]]
    assert variants([False, True], []) == [[None], [None]]
    assert Name.plain("cfmm").with_steps(2, several=True).key == "cfmm, 2 steps"
    assert Name.plain("cfmm").with_steps(2, several=False).key == "cfmm"


def test_noise_is_refused_for_a_site(refusal):
    message = refusal("evaluate", RUNS["paths"], "--snr-db", 10, "--out", "report")
    assert "--snr-db does not apply" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--precision bfloat16", "--precision does not apply"),
        ("--steps 5 --epochs 5", "--epochs does not apply"),
        ("--keep best --validations 0", "--keep does not apply"),
        ("--keep best --holdout 0", "--keep does not apply"),
        ("--validations 3 --holdout 0", "--validations does not apply"),
        ("--config cfmm --data site.npz --representation.direct-frame", "no --bs-position"),
        ("--config forecast_fast --holdout 0.2", "--holdout does not apply"),
        ("--config forecast_fast --split-seed 1", "--split-seed does not apply"),
        ("--config forecast_fast --fine-tune-rate 1", "no --init"),
        ("--data csi.npz --synthetic.antennas 4", "--synthetic.antennas does not apply"),
        ("--config forecast_meanflow --point --no-prior", "no generator"),
        ("--config forecast_meanflow --point --network.width 24", "--network.width does not"),
        ("--config forecast_diffusion --point --method.steps 5", "--method.steps does not"),
    ],
)
def test_a_training_flag_that_would_do_nothing_is_refused(refusal, make_samples, flags, message):
    np.savez("csi.npz", csi=STORED["csi"])
    np.savez("site.npz", **make_samples(20), bs_panel=(2, 4), ue_panel=(1, 2))
    assert message in refusal("train", *flags.split())


def test_so_is_such_a_setting_of_fit_and_a_variable_without_its_file(refusal):
    with pytest.raises(UserError, match="--precision does not apply"):
        jchgen.fit(jchgen.read(RELEASED / "format2/site"), "run", precision="bfloat16")
    command = "sample", RUNS["paths"], "--count", 2, "--out", "out.npz"
    assert "--positions, which is missing" in refusal(*command, "--positions-variable", "xyz")


def test_a_run_that_began_with_such_a_flag_still_resumes(tmp_path, capsys):
    run = shutil.copytree(CONVLSTM, tmp_path / "run")
    config, data = jchgen.load(run).config, jchgen.read(RELEASED / "format2/sequences")
    defaults = replace(load_config("forecast_meanflow"), steps=config.steps)
    with pytest.raises(UserError, match=r"--network\.width does not apply"):
        train(config, data, tmp_path / "new", defaults)
    train(config, data, run, defaults)
    assert "Resuming at step 12" in capsys.readouterr().err
