"""The manual's commands give right results as written, with flags added that make them short.

Those of docs/sources/ run in importers/test_tools.py, and Slurm's in processes/test_distributed.py.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jchgen
from jchgen.data.dataset import gain_db
from jchgen.radio.steering import direct_path, is_dominated
from jchgen.site.evaluation.metrics import per_channel
from jchgen.training.checkpoints import Checkpoints

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(f"docs/{x}.md" for x in ("generate", "evaluate", "predict", "downstream", "scaling")),
]
SHORTER = {
    "train --config forecast_fast": "--steps 1 --grids 1 --network.stages 1 --validations 0",
    "train --data recording": "--steps 1 --batch-size 1 --grids 1 --holdout 0",
    "train": "--epochs 1",
    "sample runs/site --count": "--count 100",
    "evaluate": "--draws 2",
    "downstream compression": "--steps 2 --seeds 2 --total 250",
    "downstream alignment": "--steps 2 --seeds 2 --total 250 --probes 2",
    "export site --scene": "--rays 1000",
    "export site": "--count 2 --rays 10000",
    "export stochastic": "--count 4",
    "export cdl": "--count 2",
}
SLOW = r"downstream|export|train|predict"
EXTRAS = {"export site": "sionna.rt", "export stochastic": "sionna.phy", "export cdl": "sionna.phy"}
GROUND = """<scene version="2.1.0">
<bsdf type="itu-radio-material" id="concrete"><string name="type" value="concrete"/></bsdf>
<shape type="obj" id="ground">
<string name="filename" value="ground.obj"/><ref id="concrete"/>
</shape>
</scene>"""
USERS = np.array([[30, 20, 1.5], [40, 10, 1.5]])
# One Doppler shift, whose next frames are known.
TONE = (np.exp(0.3j * np.arange(50))[:, None, None] * np.ones((2, 1, 16, 16))).astype(np.complex64)


def blocks():
    for page in PAGES:
        text = (ROOT / page).read_text("utf-8").replace("\\\n", "")
        found = [
            commands
            for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
            if (commands := re.findall(r"^jchgen (.*?)\s*(?:#.*)?$", block, re.MULTILINE))
        ]
        assert found, page
        for number, commands in enumerate(found):
            marks = [pytest.mark.slow] * any(re.match(SLOW, command) for command in commands)
            yield pytest.param(commands, id=f"{page}-{number}", marks=marks)


def by_start(table, command):
    return next((value for start, value in table.items() if command.startswith(start)), "")


def after(flag, words):
    return words[words.index(flag) + 1]


def assert_continues_the_tone(forecast):
    """Holding the last frame would miss by 2.3 times the power."""
    assert (abs(forecast - TONE[:, 40:]) ** 2).mean() < 0.1


def check_train(run, words):
    assert Checkpoints(run).unfinished() is None
    model = jchgen.load(run)
    if model.config.task == "forecast":
        assert_continues_the_tone(model.predict(TONE[:, :40], draws=None))
        return
    rows, test = len(np.load(run / "split.npz")["train"]), np.load(run / "test.npz")
    assert rows == (int(after("--train-size", words)) if "--train-size" in words else 360)
    scores = per_channel(model.site, test["channels"], model.sample(test["positions"], draws=1))
    assert scores["cosine"].mean() > 0.7


def check_sample(out, words):
    model, arrays = jchgen.load(words[1]), jchgen.read(out).arrays()
    if "--frames" in words:
        expected = model.sequences(np.load(out)["tracks"])
        np.testing.assert_allclose(arrays["csi"], expected, atol=1e-3 * abs(expected).max())
        return
    given = "--positions" in words
    positions = USERS if given else model.draw_positions(100)
    expected = model.sample(positions, draws=int(after("--draws", words)) if given else 1)
    np.testing.assert_allclose(arrays["positions"], positions)
    made = arrays["channels"].reshape(expected.shape)
    np.testing.assert_allclose(made, expected, atol=1e-3 * abs(expected).max())


def check_predict(out, _):
    assert_continues_the_tone(np.load(out)["csi"].mean(axis=1))


def check_evaluate(out, words):
    report = json.loads((out / "metrics.json").read_text())
    if "--generated" in words:
        assert report["runs"]["Mine"]["all"]["match"] == pytest.approx(1)
        assert sum(name.startswith("x ") for name in report["runs"]["jchgen"]) == 4
        return
    scores = report["runs"][words[1]]
    if "--snr-db" in words:
        hold = report["baselines"]["hold"]["20 dB"]["nmse_db"]
        assert scores["20 dB"]["nmse_db"] < scores["0 dB"]["nmse_db"] < -5 < 3 < hold < 4
    else:
        assert report["test_samples"] == len(np.load(Path(words[1], "split.npz"))["test"])
        assert scores["all"]["cosine"] > 0.7
    assert words[1] in report["verdict"][0]


def check_downstream(out, words):
    """Two updates teach nothing, so what is checked is the arms, and what needs no training."""
    report = json.loads((out / "metrics.json").read_text())
    arms = {arm["name"]: arm["scores"] for arm in report["arms"]}
    assert {"scarce real", f"+ {words[2]}", "+ noise", "all real"} <= arms.keys()
    for scores in arms.values():
        if words[1] == "alignment":
            assert scores["2"]["snr_db"]["mean"] < report["references"]["MRT+MRC"]["snr_db"]
        else:
            assert scores["PCA"]["nmse_db"]["mean"] < -1 < scores["CRNet"]["nmse_db"]["mean"]


def check_export_site(out, words):
    dataset = jchgen.read(out)
    site, arrays = dataset.info, dataset.arrays()
    assert arrays["channels"].shape == (2, *site.channel_shape)
    from_bs = arrays["positions"] - site.bs_position
    free_space = 20 * np.log10(3e8 / site.carrier_hz / 4 / np.pi / np.linalg.norm(from_bs, axis=1))
    above = gain_db(arrays["channels"]) - free_space
    assert (above < 10).all()
    if "--positions" in words:  # nothing but the ground
        np.testing.assert_array_equal(arrays["positions"], USERS)
        assert is_dominated(site, arrays["channels"], direct_path(site, from_bs)).all()
        assert (abs(above) < 3).all()


def check_export_stochastic(out, _):
    made, real = jchgen.read(out), jchgen.read("site.npz")
    assert made.info == real.info
    gains = gain_db(made.arrays()["channels"])
    assert len(gains) == 4
    assert ((gains > -140) & (gains < -55)).all()  # UMi's path loss, at 13 to 95 m


def check_export_cdl(out, words):
    csi = jchgen.read(out).arrays()["csi"]
    assert (len(csi), *csi.shape[2:]) == (2, 32 if "--bs-panel" in words else 16, 16)
    np.testing.assert_allclose(gain_db(csi), 0, atol=1e-3)


def check_export_model(out, words):
    if words[2] == "pretrained":
        predictor = jax.export.deserialize(bytearray(out.read_bytes()))
        assert_continues_the_tone(predictor.call(0, TONE[:, 10:40]).mean(axis=1))
        return
    text = (ROOT / "docs/scaling.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    expected = jchgen.load(words[2]).sample(names["positions"], seed=7)
    np.testing.assert_allclose(names["channels"], expected, atol=1e-3 * abs(expected).max())


@pytest.fixture
def users_files(jchgen_command, site_file):
    for name in ("site", "test", "mine"):
        shutil.copy(site_file, f"{name}.npz")
    np.savetxt("users.csv", USERS, delimiter=",", header="x,y,z", comments="")
    Path("campus.xml").write_text(GROUND)
    Path("ground.obj").write_text("v -99 -99 0\nv 299 -99 0\nv -99 299 0\nf 1 2 3\n")
    for name in ("history", "sequences", "recording"):
        np.savez(f"{name}.npz", csi=TONE[:, :40])


@pytest.mark.usefixtures("users_files")
@pytest.mark.parametrize("commands", list(blocks()))
def test_a_block_of_commands(jchgen_command, require, request, commands):
    if "runs/site" in commands[0] and not commands[0].startswith("train"):
        shutil.copytree(request.getfixturevalue("fast_run"), "runs/site")
    for command in commands:
        if extra := by_start(EXTRAS, command):
            require(extra)
        jchgen_command(*(words := shlex.split(f"{command} {by_start(SHORTER, command)}")))
        check = globals()["_".join(["check", *words[: 1 + (words[0] == "export")]])]
        check(Path(after("--out" if "--out" in words else "--workdir", words)), words)
