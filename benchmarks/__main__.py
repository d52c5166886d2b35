"""Time every model through every interface, on the device that JAX finds.

    python -m benchmarks --out runs/speed

It writes speed.json, speed.md and speed.png there. Scratch files, up to 11 GB, go under TMPDIR.
"""

import shutil
from pathlib import Path
from typing import Literal, get_args

import tyro

from benchmarks import items, presentation
from benchmarks.results import read

Suite = Literal["site", "twin", "growth", "forecast", "training", "commands", "tracing", "counts"]


def main(
    out: Path,
    suites: tuple[Suite, ...] = get_args(Suite),
    torch: bool = True,
    manual: bool = False,
) -> None:
    """
    Args:
        out: The folder for the results. Suites that are not run keep the rows that they have there.
        suites: `commands` needs the rows of `site` and `twin`, `twin` uv for its peer, `tracing`
            the rt extra, and `counts` CUDA's compiler.
        torch: Also time the PyTorch baselines, if it is installed.
        manual: Put the results into docs/speed.md.
    """
    path = out / "speed.json"
    for suite in suites if "limits" in read(path) else ("hardware", *suites):
        for name, item in items.ALL_ITEMS.items():
            wanted = item.suite == suite and item.available and (torch or item.needs != "torch")
            if wanted and items.run(path, name) != "done":
                raise SystemExit(f"Earlier rows are in {path}.")
    content = read(path)
    (out / "speed.md").write_text(presentation.tables(content), "utf-8")
    presentation.plot(content).savefig(out / "speed.png", dpi=90)
    if manual:
        presentation.put_in_page(items.ROOT / "docs/speed.md", content)
        for name in ("speed.json", "speed.png"):
            shutil.copy(out / name, items.ROOT / "docs/figures")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
