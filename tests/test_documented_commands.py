"""The manual's commands run as they are written, with flags added that make them short.

Those of docs/sources/ run in data/test_sources.py, and Slurm's in processes/test_distributed.py.
"""

import importlib.util
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import jchgen

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{x}.md" for x in ("generate", "predict", "downstream", "scaling"))]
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
GROUND = """<scene version="2.1.0">
<bsdf type="itu-radio-material" id="concrete"><string name="type" value="concrete"/></bsdf>
<shape type="obj" id="ground">
<string name="filename" value="ground.obj"/><ref id="concrete"/>
</shape>
</scene>"""


@pytest.fixture
def users_files(jchgen_command, site_file):
    shutil.copy(site_file, "site.npz")
    Path("users.csv").write_text("x,y,z\n30,20,1.5\n40,10,1.5\n")
    Path("campus.xml").write_text(GROUND)
    Path("ground.obj").write_text("v -99 -99 0\nv 299 -99 0\nv -99 299 0\nf 1 2 3\n")
    csi = np.exp(0.3j * np.arange(40))[:, None, None] * np.ones((2, 1, 16, 16))
    for name in ("history", "sequences", "recording"):
        np.savez(f"{name}.npz", csi=csi)


@pytest.mark.usefixtures("users_files")
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands(jchgen_command, fast_run, page):
    text = (ROOT / page).read_text("utf-8")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    commands = re.findall(r"^jchgen (.*?)\s*(?:#.*)?$", blocks, re.MULTILINE)
    assert commands
    if not any(command.startswith("train") for command in commands):
        shutil.copytree(fast_run, "runs/site")
    for command in commands:
        extra = "mitsuba" if command.startswith("export site") else "tensorflow"
        lacking = re.match("export (?!model)", command) and not importlib.util.find_spec(extra)
        if lacking and not os.environ.get("CI"):
            continue
        added = next((flags for start, flags in SHORTER.items() if command.startswith(start)), "")
        jchgen_command(*(words := shlex.split(f"{command} {added}")))
        assert Path(words[words.index("--out" if "--out" in words else "--workdir") + 1]).exists()

    if page == "docs/scaling.md":
        exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
        expected = jchgen.load("runs/site").sample(names["positions"], seed=7)
        np.testing.assert_allclose(names["channels"], expected, atol=1e-3 * abs(expected).max())
