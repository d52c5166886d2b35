import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jchgen

RELEASED = Path(__file__).parents[1] / "released/format2"
WITHOUT_JCHGEN = """
import sys
sys.modules.update(jchgen=None, flax=None)
import jax, numpy as np
function = jax.export.deserialize(bytearray(open("model.jax", "rb").read()))
rows = np.load("rows.npy")
np.savez("made.npz", function.call(3, rows), function.call(3, rows[:1]))
"""


def check_file(rows, expected):
    np.save("rows.npy", rows)
    subprocess.run([sys.executable, "-c", WITHOUT_JCHGEN], check=True)
    for made in np.load("made.npz").values():
        np.testing.assert_allclose(made, expected[: len(made)], atol=1e-3 * abs(expected).max())
    assert str(Path(jchgen.__file__).parent).encode() not in Path("model.jax").read_bytes()


@pytest.mark.parametrize("name", ["site_fast", pytest.param("cfmm", marks=pytest.mark.slow)])
def test_a_sampler_runs_without_jchgen(jchgen_command, name):
    stored, flags = np.load(RELEASED / "expected.npz"), ("--platforms", "cpu", "cuda", "tpu")
    jchgen_command(
        "export", "model", RELEASED / name, *flags, "--origin", 5, 6, 7, "--out", "model.jax"
    )
    check_file((stored["positions"][:4] - (5, 6, 7)).astype(np.float32), stored[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["forecast_fast", "forecast_meanflow"])
def test_a_predictor_runs_without_jchgen(jchgen_command, name):
    stored = np.load(RELEASED / "expected.npz")
    jchgen_command("export", "model", RELEASED / name, "--draws", 2, "--out", "model.jax")
    check_file(stored["csi"][:2, :8], stored[name])


@pytest.mark.slow
def test_the_shipped_predictor_is_exported_for_any_shape(jchgen_command):
    flags = "--draws", 2, "--history-shape", 6, 2, 3, "--out", "model.jax"
    jchgen_command("export", "model", "pretrained", *flags)
    history = np.load(RELEASED / "expected.npz")["csi"][:2, :6, :2, :3]
    check_file(history, jchgen.load("pretrained").predict(history, draws=2, seed=3))


def test_what_would_give_wrong_channels_is_refused(refusal):
    export = "export", "model", RELEASED / "site_fast", "--out", "model.jax"
    assert "too far for positions in float32" in refusal(*export, "--origin", 5e6, 0, 0)
    assert "--draws does not apply" in refusal(*export, "--draws", 2)
