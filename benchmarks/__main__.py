"""Time every model through every interface, on the device that JAX finds.

    python -m benchmarks --out runs/speed

It writes speed.json, speed.md and speed.png there. Scratch files, up to 11 GB, go under TMPDIR.
"""

import json
import multiprocessing
import os
import shutil
from pathlib import Path
from typing import Literal

import tyro

from benchmarks import presentation
from benchmarks.results import run_suite

Suite = Literal["site", "forecast", "training", "commands", "tracing"]
ROOT = Path(__file__).resolve().parents[1]


def main(
    out: Path,
    suites: tuple[Suite, ...] = ("site", "forecast", "training", "commands", "tracing"),
    torch: bool = True,
    manual: bool = False,
) -> None:
    """
    Args:
        out: The folder for the results. Suites that are not run keep the rows that they have there.
        suites: `commands` needs the rows of `site`, and `tracing` needs the rt extra.
        torch: Also time the PyTorch baselines.
        manual: Put the results into docs/speed.md.
    """
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    path = out / "speed.json"
    for suite in suites if path.exists() else ("hardware", *suites):
        # A process each, so that none holds the device or its memory against the next.
        process = multiprocessing.get_context("spawn").Process(
            target=run_suite, args=(path, suite, torch)
        )
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"The suite {suite} failed. Earlier rows are in {path}.")
    content = json.loads(path.read_text())
    (out / "speed.md").write_text(presentation.tables(content), "utf-8")
    presentation.plot(content).savefig(out / "speed.png", dpi=90)
    if manual:
        presentation.put_in_page(ROOT / "docs/speed.md", content)
        for name in ("speed.json", "speed.png"):
            shutil.copy(out / name, ROOT / "docs/figures")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
