"""No output replaces a part of a run or of a dataset folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.base import files
from jchgen.data.npz import read_arrays
from jchgen.training.run_folder import write_arrays

RELEASED = Path(__file__).parent / "released/format2"
COMMANDS = [
    "sample run --count 1 --overwrite --out run/train.npz",
    "sample run --count 1 --out run/unused.npz",
    "sample run --count 1 --out run/checkpoints/5000",
    "sample run --count 1 --overwrite --out link/site_map.npz",
    "sample run --count 1 --overwrite --out data/../run/new/../split.npz",
    "sample run --count 1 --overwrite --out deep/../atlas.npz",
    "sample run --count 1 --overwrite --out alias.npz",
    "predict pretrained --history data --overwrite --out run/test.npz",
    "convert data --overwrite --out run/train.npz",
    "export model run --overwrite --out run/config.json",
    "export model run --overwrite --out deep/4/weights/manifest.ocdbt",
    "export model run --overwrite --out data/manifest.json",
    "export model run --overwrite --out data/shard-00000.array_record",
    "export stochastic --data data --overwrite --out run/atlas.npz",
    "evaluate run --overwrite --out run/checkpoints/4",
    "inspect run --overwrite --out run/checkpoints/4/picture.png",
    "downstream compression run --overwrite --out run/checkpoints",
    "train --data data --workdir run/checkpoints/5000",
]


@pytest.fixture(autouse=True)
def _stored(jchgen_command):
    shutil.copytree(RELEASED / "site_fast", "run")
    shutil.copytree(RELEASED / "site", "data")
    Path("link").symlink_to("run")
    Path("deep").symlink_to("run/checkpoints")
    Path("alias.npz").symlink_to("run/test.npz")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_refused(refusal, command):
    assert "belongs to the" in refusal(*command.split())


def test_a_link_to_a_run_is_not_replaced_by_a_file(refusal):
    assert "is a folder" in refusal("export", "model", "run", "--overwrite", "--out", "link")


def test_python_is_refused():
    with pytest.raises(UserError, match=r"train\.npz belongs to the run"):
        jchgen.save(jchgen.read("data"), "run/train.npz", overwrite=True)
    with pytest.raises(UserError, match="checkpoints belongs to the run"):
        jchgen.fit(jchgen.read("data"), "run/checkpoints/5000")


def test_parts_that_are_links_to_elsewhere_are_kept():
    for name in ("train.npz", "checkpoints"):
        Path("run", name).symlink_to(Path("run", name).rename(f"moved-{name}").resolve())
    for out in ("run/train.npz", "link/train.npz", "link/checkpoints/4/weights/_METADATA"):
        with pytest.raises(UserError, match="belongs to the run"):
            files.refuse_stored(Path(out))


def test_every_file_that_is_stored_is_covered(site_run, fast_run):
    folders = [site_run, fast_run, *filter(Path.is_dir, RELEASED.iterdir())]
    for path in (path for folder in folders for path in folder.rglob("*")):
        with pytest.raises(UserError, match="belongs to the"):
            files.refuse_stored(path)


def test_a_file_that_a_new_family_stores_is_covered(refusal):
    write_arrays(Path("run/gains.npz"), {"gains": np.arange(3)})
    assert "belongs to the run" in refusal(
        "convert", "data", "--overwrite", "--out", "run/gains.npz"
    )
    assert read_arrays(Path("run/gains.npz"), ["gains"])["gains"].tolist() == [0, 1, 2]


def test_the_users_own_files_are_written_and_replaced():
    Path("project/checkpoints").mkdir(parents=True)
    Path("project/config.json").write_text('{"format_version": 3}')
    dataset = jchgen.read("data")
    for out in ("run/mine.npz", "run/mine/train.npz", "data/test.npz", "project/train.npz") * 2:
        jchgen.save(dataset, out, overwrite=True)
        np.testing.assert_array_equal(np.load(out)["positions"], dataset.arrays()["positions"])
