"""Speed and peak memory of `inspect` and `convert` on large files, each as a whole command.

python -m benchmarks.files --out files.json
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import tyro

from jchgen.radio.panels import Panel, Site
from jchgen.radio.steering import direct_path

SITE = Site(Panel(4, 8), Panel(2, 2))
FLAGS = "--bs-panel 4 8 --ue-panel 2 2 --antenna-order sionna --positions positions.npy"
PART = 2**14


def main(out: Path, gigabytes: float = 2.0, scratch: Path | None = None) -> None:
    parts = max(round(gigabytes * 1e9 / (1024 * PART)), 1)
    results = {}
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        for file in _files(folder, parts):
            for label, command in {
                "inspect": f"inspect {file} --out made.png",
                "convert to a folder": f"convert {file} --out made",
                "convert to .npz": f"convert {file} --out made.npz",
            }.items():
                seconds, peak_bytes = _measure([*command.split(), *FLAGS.split()], folder)
                row = {"mb_per_s": parts * PART * 1024e-6 / seconds, "peak_gb": peak_bytes / 1e9}
                print(f"{file}, {label}: {row}", flush=True)
                results[f"{file}, {label}"] = row
                for made in folder.glob("made*"):
                    shutil.rmtree(made) if made.is_dir() else made.unlink()
            (folder / file).unlink()
    out.write_text(json.dumps(results, indent=2))


def _files(folder: Path, parts: int) -> Iterator[str]:
    positions = np.random.default_rng(0).uniform((5, -90, -20), (90, 90, -20), (PART, 3))
    channels = direct_path(SITE, positions).astype(np.complex64)
    np.save(folder / "positions.npy", np.tile(positions, (parts, 1)))
    with (folder / "users_first.npy").open("wb") as file:
        header = {"descr": "<c8", "fortran_order": False, "shape": (parts * PART, 4, 32)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(parts):
            file.write(channels.data)
    yield "users_first.npy"
    with h5py.File(folder / "users_last.h5", "w") as file:
        stored = file.create_dataset("H", (32, 4, parts * PART), np.complex64)
        for at in range(0, parts * PART, PART):
            stored[..., at : at + PART] = channels.T
    yield "users_last.h5"


def _measure(arguments: list[str], folder: Path) -> tuple[float, int]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "jchgen", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss * 1024


if __name__ == "__main__":
    tyro.cli(main)
