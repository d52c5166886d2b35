"""The manual's Python examples run."""

import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from benchmarks import presentation
from jchgen.data.dataset import gain_db
from jchgen.tasks import load_config
from tests import yard

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(page, number=0):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[number]


@pytest.mark.slow
def test_own_data(make_samples):
    exec(example("own-data.md"), names := make_samples(100))
    np.testing.assert_array_equal(names["arrays"]["channels"], names["channels"])
    assert names["model"].sample(names["positions"]).shape == (100, 2, 8)


@pytest.mark.slow
def test_sionna_link(site_run, require):
    require("sionna.phy")
    shutil.copytree(site_run, "runs/site")
    exec(example("outputs.md"), names := {})
    weakest, weak, _, strong = names["errors"].values()
    assert 0.55 > weakest > weak + 0.05 > strong + 0.1
    assert strong < 1e-3


@pytest.mark.slow
def test_ofdm_link(twin_run, require):
    require("sionna.phy")
    shutil.copytree(twin_run, "runs/wideband")
    exec(example("ofdm-link.md"), names := {})
    estimated, perfect = names["ber"].T
    assert (np.diff(estimated[:4]) < 0).all()
    assert (estimated[:4] > perfect[:4]).all()
    # 16-QAM without fading, after combining 4 antennas at 0 dB each.
    assert perfect[1] == pytest.approx(0.141, abs=0.02)
    assert perfect[-1] < 1e-3
    assert Path("ber.png").exists()

    model, offsets = names["model"], names["frequencies"].numpy()
    made = model.sample(model.draw_positions(300), subcarriers_hz=offsets)[:10]
    h = names["phy"].channel.cir_to_ofdm_channel(
        names["frequencies"], names["a"][:10], names["tau"][:10]
    )
    np.testing.assert_allclose(h.squeeze().numpy(), made, atol=1e-3 * abs(made).max())


def test_pytorch_loaders(site_run, site_file, require):
    require("torch")
    shutil.copytree(site_run, "runs/site")
    shutil.copy(site_file, "channels.npz")
    exec(example("outputs.md", 1), names := {})
    assert [len(channels) for channels, _ in names["from_file"]] == [256, 144]
    (first, _), (second, _) = itertools.islice(names["endless"], 2)
    assert first.shape == (256, 2, 8)
    assert first.is_complex()
    assert not (first == second).any()


def test_generate(fast_run):
    shutil.copytree(fast_run, "runs/site")
    exec(example("generate.md"), names := {})
    assert names["channels"].shape == (1000, 4, 2, 8)
    assert names["on_device"].shape == (1000, 2, 8)


@pytest.mark.slow
def test_ask_a_twin(twin_run):
    shutil.copytree(twin_run, "runs/site")
    exec(example("generate.md", 1), names := {})
    assert names["guess"].shape == (64, 4, 8, 24)
    assert names["a"].shape[:6] == (64, 1, 4, 1, 8, names["tau"].shape[-1])
    assert names["along"].shape == (64, 4, 8, 12)


def test_python(fast_run):
    shutil.copytree(fast_run, "runs/site")
    exec(example("python.md"), names := {})
    model = names["model"]
    rows = model.sample(model.draw_positions(40_960)).reshape(-1, 8)
    np.testing.assert_allclose(np.diag(names["covariance"]), (abs(rows) ** 2).sum(0, float), 1e-3)


@pytest.mark.slow
def test_a_drive_test_leads_to_a_link(jchgen_command, require):
    require("sionna.phy")
    users = yard.measured(yard.positions(67, 0), 0)
    savemat("drive.mat", {"H": users["channels"]})
    north_east_up = (users["positions"] - yard.ORIGIN)[:, [1, 0, 2]]
    degrees = np.array([48.14, 11.57, 0]) + north_east_up / (111_193.0, 74_423.5, 1)
    np.savetxt("gps.csv", degrees, "%.9f", ",", header="lat,lon,alt", comments="")
    page = (DOCS / "drive-test.md").read_text("utf-8").replace("\\\n", "")
    for command in re.findall(r"^jchgen (.*)", page, re.MULTILINE):
        jchgen_command(*command.split())
    exec(example("ofdm-link.md"), names := {})
    perfect = names["ber"][:, 1]
    assert perfect[1] == pytest.approx(0.141, abs=0.03)
    assert perfect[-1] < 1e-3
    drawn = names["model"].sample(degrees)
    assert abs(np.mean(gain_db(drawn) - gain_db(yard.channels(yard.positions(67, 0))))) < 1


@pytest.mark.slow
def test_estimation(twin_run):
    shutil.copytree(twin_run, "runs/wideband")
    exec(example("downstream.md"), names := {})
    assert np.median(yard.match(names["channels"], names["estimates"])) > 0.98


def test_from_ones_own_method_to_a_latex_table():
    code = example("evaluate.md")
    assert len(code.splitlines()) <= 20
    exec(code, names := {})
    mine, nearest = (names["report"].metrics[kind] for kind in ("runs", "baselines"))
    assert mine["Mine"]["all"]["cosine"] == pytest.approx(nearest["nearest"]["all"]["cosine"], 0.05)
    lines = Path("table.tex").read_text().splitlines()
    assert lines[3] == r"Method & Energy $\downarrow$ & Cosine $\uparrow$ \\"
    assert lines[5].startswith(f"Mine & ${mine['Mine']['all']['energy']:.3f}$")


def test_the_speed_tables_are_those_of_the_stored_results():
    results = json.loads((DOCS / "figures/speed.json").read_text())
    assert presentation.tables(results) in (DOCS / "speed.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub("[:,']", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.slow
def test_predict():
    np.savez("history.npz", csi=np.ones((1, 30, 16, 16), np.complex64))
    exec(example("predict.md"), names := {})
    assert names["on_device"].shape == (1, 4, 10, 16, 16)
    np.testing.assert_array_equal(names["ahead"], names["best_guess"][0])


def test_configs():
    Path("mine.py").write_text(example("configs.md"))
    assert load_config("mine.py").method.kind == "flow_matching"
