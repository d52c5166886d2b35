"""The JSON that the suites add to. It is saved after each row, so a run cut short keeps them."""

import importlib
import json
import statistics
from pathlib import Path
from typing import Any

from jchgen.base.files import write_json

# Fewer calls say nothing of the slowest in a hundred.
CALLS_FOR_P99 = 100


class Results:
    def __init__(self, path: Path, suite: str) -> None:
        self._path, self._suite = path, suite
        self.content: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        self.content.setdefault("suites", {})[suite] = []

    def add(self, work: str, by: str = "jchgen", **figures: float) -> None:
        figures = {
            name: x if isinstance(x, int) else float(f"{x:.4g}") for name, x in figures.items()
        }
        print(f"{work:<44}{by:<20}{figures}", flush=True)
        self.content["suites"][self._suite].append({"work": work, "by": by, **figures})
        write_json(self._path, self.content)


def run_suite(path: Path, suite: str, torch: bool) -> None:
    importlib.import_module(f"benchmarks.{suite}").run(Results(path, suite), torch)


def summary(seconds: list[float], batch: int | None = None) -> dict[str, float]:
    median = statistics.median(seconds)
    figures = {"calls": len(seconds), "median_ms": 1e3 * median}
    if len(seconds) >= CALLS_FOR_P99:
        figures["p99_ms"] = 1e3 * statistics.quantiles(seconds, n=100, method="inclusive")[-1]
    return figures | ({"batch": batch, "per_second": batch / median} if batch else {})


def per_step(figures: dict[str, float], steps: int) -> dict[str, float]:
    """From the figures of a call that makes several steps."""
    times = {name: value / steps for name, value in figures.items() if name.endswith("_ms")}
    return figures | times | {"batch": int(figures["batch"]) // steps}
