"""Every measurement, as an item that runs in a process of its own. This file needs no JAX.

No item then holds the device or its memory against the next, and one that hangs can be stopped.
"""

import importlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import turns
from benchmarks.results import Results, editing
from jchgen.cli.process import reuse_memory

ROOT = Path(__file__).resolve().parents[1]
KEPT_ERROR_CHARACTERS = 2000


@dataclass(frozen=True)
class Item:
    suite: str
    call: str
    """A function of this package, as `module.function`. It takes `Results` and `arguments`."""
    arguments: tuple[str, ...] = ()
    minutes: float = 1.0
    """A guess at what a GPU needs, most of it for compiling. Training gets this long."""
    needs: str | None = None
    """A module without which the item is left out."""
    environment: dict[str, str] = field(default_factory=dict)
    like_a_command: bool = False
    """With the allocator setting that the command makes. The peers get it too."""

    @property
    def available(self) -> bool:
        return not self.needs or importlib.util.find_spec(self.needs) is not None


def _peer(suite: str, call: str, *arguments: str, minutes: float) -> Item:
    return Item(suite, call, arguments, minutes, "torch", like_a_command=True)


def _step(name: str, minutes: float) -> Item:
    return Item("training", "training.step", (name,), minutes, like_a_command=True)


def _trained(call: str, *arguments: str, minutes: float) -> Item:
    return Item("scores", call, arguments, minutes, like_a_command=True)


# Adding what is there by default leaves XLA's own choice of what CUDA graphs hold.
USUAL_GRAPHS = {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=+FUSION"}

# The most valuable on a borrowed GPU come first. Up to the first score, they fit 9 minutes.
ITEMS = {
    "hardware": Item("hardware", "hardware.run", minutes=0.3),
    "cfmm sampling": Item("site", "site.sampling", ("cfmm",), 0.9),
    "site_fast sampling": Item("site", "site.sampling", ("site_fast",), 0.7),
    "cfmm training": _step("cfmm", 0.8),
    "forecast_meanflow frames": Item("forecast", "forecast.frames", ("forecast_meanflow",), 0.9),
    "forecast_fast, 1 draw": Item("forecast", "forecast.fast", ("1",), 1.1),
    "PyTorch cfmm sampling": _peer("site", "torch_site.sampling", "cfmm", minutes=1.7),
    "PyTorch cfmm training": _peer("training", "torch_site.training", minutes=1.2),
    "PyTorch frames": _peer("forecast", "torch_forecast.frames", minutes=1.4),
    "cfmm trained": _trained("scores.site", "cfmm", minutes=2.5),
    "cddim trained": _trained("scores.site", "cddim", minutes=2.5),
    "forecast_meanflow trained": _trained("scores.forecast", "forecast_meanflow", minutes=4.4),
    "forecast_diffusion trained": _trained("scores.forecast", "forecast_diffusion", minutes=4.4),
    "site_fast trained": _trained("scores.site", "site_fast", minutes=1.5),
    "forecast_fast, 30 draws": Item("forecast", "forecast.fast", ("30",), 1.1),
    "forecast_fast stream": Item("forecast", "forecast.stream"),
    "twin sampling": Item("twin", "twin.sampling", minutes=3),
    "twin growth": Item("growth", "twin.growth", minutes=3),
    "cfmm in XLA's usual graphs": Item("site", "site.usual_graphs", (), 0.5, None, USUAL_GRAPHS),
    "cddim sampling": Item("site", "site.sampling", ("cddim",)),
    "PyTorch cddim sampling": _peer("site", "torch_site.sampling", "cddim", minutes=2),
    "site_meanflow sampling": Item("site", "site.sampling", ("site_meanflow",), 0.7),
    "forecast_diffusion frames": Item("forecast", "forecast.frames", ("forecast_diffusion",)),
    "forecast_meanflow training": _step("forecast_meanflow", 1.8),
    "forecast_fast training": _step("forecast_fast", 1),
    "site_meanflow training": _step("site_meanflow", 0.5),
}
# These take longer than a borrowed GPU is worth, or do not use it.
FURTHER_ITEMS = {
    "Sionna UMa": Item("twin", "twin.sionna"),
    "other panels": Item("site", "site.other_panels"),
    "other predictors": Item("forecast", "forecast.other_sizes"),
    "cfmm training from Python": Item("training", "training.step", ("cfmm", ", from Python")),
    "CRNet training": Item("training", "training.crnet_steps", like_a_command=True),
    "training from records": Item("training", "training.from_records", like_a_command=True),
    "commands": Item("commands", "commands.run"),
    "twin commands": Item("commands", "commands.twin"),
    "tracing": Item("tracing", "tracing.run", needs="mitsuba"),
    "counts": Item("counts", "counts.run", (), 1, "jax_plugins", {"JAX_PLATFORMS": "cpu"}),
}
ALL_ITEMS = ITEMS | FURTHER_ITEMS


def environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "JAX_ENABLE_COMPILATION_CACHE": "false"}


def run(path: Path, name: str, small: bool = False, seconds: float | None = None) -> str:
    """Replace that item's record in `path`. Returns its state: done, failed or out of time."""
    item, started = ALL_ITEMS[name], time.time()

    def record(**fields: object) -> None:
        with editing(path) as content:
            content["items"][name] = content["items"].get(name, {}) | fields

    record(suite=item.suite, state="out of time", error="", rows=[])
    deadline = started + min(seconds, 60 * item.minutes) if seconds else float("inf")
    words = [
        sys.executable,
        "-m",
        "benchmarks.items",
        str(path),
        name,
        str(int(small)),
        str(deadline),
    ]
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        settings = environment() | item.environment | {"TMPDIR": scratch}
        process = subprocess.Popen(words, env=settings, stderr=log, start_new_session=True)
        turns.join(process.pid)
        try:
            state = "failed" if process.wait(seconds) else "done"
        except subprocess.TimeoutExpired:
            state = "out of time"
        finally:
            with suppress(ProcessLookupError):  # with the compilers that it has started
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            turns.leave(process.pid)
        log.seek(0)
        error = "" if state == "done" else log.read()[-KEPT_ERROR_CHARACTERS:]
    record(state=state, error=error, seconds=round(time.time() - started))
    print(f"{name}: {state}\n{error}".strip(), flush=True)
    return state


def _run_here(arguments: Sequence[str]) -> None:
    path, name, small, deadline = arguments
    item = ALL_ITEMS[name]
    if item.like_a_command:
        reuse_memory()
    module, function = item.call.split(".")
    measure = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    measure(Results(Path(path), name, small == "1", float(deadline)), *item.arguments)


if __name__ == "__main__":
    _run_here(sys.argv[1:])
