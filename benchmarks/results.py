"""The JSON that the items add to. It is saved after each row, so a run cut short keeps them."""

import json
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from jchgen.base.files import write_json

# Fewer calls say nothing of the slowest in a hundred.
CALLS_FOR_P99 = 100


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {"items": {}}


@contextmanager
def editing(path: Path) -> Iterator[dict[str, Any]]:
    with FileLock(path.with_suffix(".lock")):
        yield (content := read(path))
        write_json(path, content)


def rows_of(content: dict[str, Any], suite: str) -> list[dict[str, Any]]:
    return [row for x in content["items"].values() if x["suite"] == suite for row in x["rows"]]


@dataclass(frozen=True)
class Results:
    """What one item may do, and where its rows go."""

    path: Path
    item: str
    small: bool = False
    """Miniatures, which only try the code."""
    deadline: float = float("inf")
    """By `time.time()`."""

    def add(self, work: str, by: str = "jchgen", **figures: float) -> None:
        figures = {
            name: x if isinstance(x, int) else float(f"{x:.4g}") for name, x in figures.items()
        }
        print(f"{work:<50}{by:<20}{figures}", flush=True)
        with editing(self.path) as content:
            content["items"][self.item]["rows"].append({"work": work, "by": by, **figures})

    def note(self, **sections: Any) -> None:
        with editing(self.path) as content:
            content |= sections

    def best_rate(self, suite: str, work: str) -> float | None:
        rows = rows_of(read(self.path), suite)
        rates = [row["per_second"] for row in rows if (row["work"], row["by"]) == (work, "jchgen")]
        return max(rates, default=None)

    @property
    def limits(self) -> dict[str, float]:
        return read(self.path).get("limits", {})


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
