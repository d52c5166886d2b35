import re
import subprocess
import sys

import pytest

from jchgen.cli import COMMANDS, process
from jchgen.tasks import SHIPPED_CONFIGS

CONFIGS = [f"train --config {path.stem}" for path in sorted(SHIPPED_CONFIGS.glob("*.py"))]


@pytest.mark.parametrize("command", [*COMMANDS, *CONFIGS])
def test_every_flag_is_explained_and_has_a_default(jchgen_command, capsys, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit):
        jchgen_command(*command.split(), "--help")
    text = re.sub(r"\x1b\[[0-9;]*m", "", capsys.readouterr().out)
    assert f"jchgen {command.partition(' --')[0]} " in text.partition("Example")[2]
    flags = re.split(r"^[│| ] (?=--\w)", text, flags=re.MULTILINE)[1:]
    assert flags
    for flag in flags:
        words = " ".join(re.sub("[│|]", " ", flag).split())
        assert re.search(r"\. \((default:|required)", words), words


def test_help_loads_no_framework():
    program = f"""
import contextlib, sys
from jchgen.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
assert not {{"jax", "torch", "pandas", "matplotlib"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


def test_a_gpu_that_jax_cannot_use_is_mentioned(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "DEVICE_FILES", tmp_path)
    monkeypatch.setitem(sys.modules, "jax_plugins", None)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert "GPU" not in refusal("evaluate", "--out", "report")
    (tmp_path / "nvidia0").touch()
    assert "[cuda]" in refusal("evaluate", "--out", "report")
