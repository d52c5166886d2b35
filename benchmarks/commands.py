"""Whole commands, from the start of Python to the finished file. This suite itself needs no JAX."""

import importlib.util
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

from benchmarks.results import Results, summary
from jchgen.cli import COMMANDS
from jchgen.data.built_in import BUILT_IN_SITE
from jchgen.radio.panels import Panel, Site
from jchgen.radio.steering import direct_path

FILE_FLAGS = "--bs-panel 4 8 --ue-panel 2 2 --antenna-order sionna --positions positions.npy"
FILE_PARTS, PART_ROWS = 120, 2**14
ROW_BYTES, WIDEBAND_ROW_BYTES = 1049, 65_561
# Flags, counts, and the channels in each row.
TWIN_JOBS = {
    "": ("", (15_000, 150_000), 1),
    " consistent": ("--consistent", (30_000,), 1),
    " paths": ("--paths", (300_000,), 1),
    " best guess": ("--best-guess", (15_000,), 1),
    " sequences": ("--frames 16 --frame-period-s 1e-3 --speed-kmh 3 30", (2000,), 16),
}


def run(results: Results) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "site").symlink_to(BUILT_IN_SITE)

        def add(work: str, command: str, rows: int | None = None, calls: int = 1) -> None:
            results.add(work, **_measure(command, folder, rows, calls))

        helps = {words: _measure(f"{words} --help", folder, calls=5) for words in COMMANDS}
        slowest = max(helps, key=lambda words: helps[words]["median_ms"])
        results.add(f"--help, the slowest: {slowest}", **helps[slowest])
        add("train, 200 users, cold cache", "train --data site --train-size 200 --workdir run")
        add("train, 200 users", "train --data site --train-size 200 --workdir made")
        add("sample to .npz, cold cache", "sample run --count 1000 --out made.npz", 1000)
        add("sample to .npz", "sample run --count 1000 --out made.npz", 1000, calls=5)
        for kind, out in ((".npz", "made.npz"), ("a folder", "made")):
            for count in (10**6, 10**7):
                figures = _measure(f"sample run --count {count} --out {out}", folder, count)
                share = figures["per_second"] / _slower_of_sampler_and_disk(results)
                results.add(f"sample to {kind}", **figures, of_limit=share)
        for cache in (", cold cache", ""):
            add(f"evaluate, 2,300 users{cache}", "evaluate run --data site --out made")
        np.save(folder / "history.npy", np.ones((100, 30, 16, 16), np.complex64))
        for cache in (", cold cache", ""):
            add(f"predict{cache}", "predict pretrained --history history.npy --out made.npz", 100)
        add("export model", "export model run --out made.jax")
        if importlib.util.find_spec("sionna") and importlib.util.find_spec("sionna.phy"):
            add("export cdl", "export cdl --count 200 --out made", 200)
        rows = FILE_PARTS * PART_ROWS
        for file in _large_files(folder):
            add(f"inspect 2 GB, {file}", f"inspect {file} --out made.png {FILE_FLAGS}", rows)
            add(f"convert 2 GB, {file}", f"convert {file} --out made {FILE_FLAGS}", rows)
            (folder / file).unlink()


def twin(results: Results) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, grid = Path(name), "--subcarriers 64 --subcarrier-spacing-hz 360e3"
        figures = _measure("train --train-size 200 --workdir run", folder)
        results.add("train, 200 wideband users, cold cache", **figures)
        disk = results.limits["disk_bytes_per_s"] / WIDEBAND_ROW_BYTES
        for work, (flags, counts, frames) in TWIN_JOBS.items():
            # Paths are far smaller than channels, and have no subcarriers.
            paths = "--paths" in flags
            sampler = results.best_rate("twin", f"site_fast, wideband{work}, to NumPy")
            for out in ("made.npz", "made") if not work else ("made.npz",):
                command = f"sample run {flags} {'' if paths else grid} --out {out} --count"
                _measure(f"{command} {2048 // frames}", folder)  # compiles
                for count in counts:
                    figures = _measure(f"{command} {count}", folder, count * frames)
                    share = figures["per_second"] / (sampler if paths else min(disk, sampler))
                    kind = ".npz" if "." in out else "a folder"
                    results.add(f"sample wideband{work} to {kind}", **figures, of_limit=share)


def _slower_of_sampler_and_disk(results: Results) -> float:
    disk = results.limits["disk_bytes_per_s"] / ROW_BYTES
    return min(disk, results.best_rate("site", "site_fast, to NumPy"))


def _measure(
    command: str, folder: Path, rows: int | None = None, calls: int = 1
) -> dict[str, float]:
    """The commands share a cache of compiled programs, which is empty at first."""
    seconds, environment = [], os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    for name in ("JAX_ENABLE_COMPILATION_CACHE", "JAX_COMPILATION_CACHE_DIR"):
        environment.pop(name, None)
    for _ in range(calls):
        started = time.perf_counter()
        words = [sys.executable, "-m", "jchgen", *command.split()]
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - started)
        if status:
            raise SystemExit(f"jchgen {command} failed.")
        for made in folder.glob("made*"):
            shutil.rmtree(made) if made.is_dir() else made.unlink()
    return summary(seconds, rows) | {"memory_mb": usage.ru_maxrss * 1024e-6}


def _large_files(folder: Path) -> Iterator[str]:
    positions = np.random.default_rng(0).uniform((5, -90, -20), (90, 90, -20), (PART_ROWS, 3))
    channels = direct_path(Site(Panel(4, 8), Panel(2, 2)), positions).astype(np.complex64)
    rows = FILE_PARTS * PART_ROWS
    np.save(folder / "positions.npy", np.tile(positions, (FILE_PARTS, 1)))
    with (folder / "users_first.npy").open("wb") as file:
        header = {"descr": "<c8", "fortran_order": False, "shape": (rows, 4, 32)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(FILE_PARTS):
            file.write(channels.data)
    yield "users_first.npy"
    with h5py.File(folder / "users_last.h5", "w") as file:
        stored = file.create_dataset("H", (32, 4, rows), np.complex64)
        for at in range(0, rows, PART_ROWS):
            stored[..., at : at + PART_ROWS] = channels.T
    yield "users_last.h5"
