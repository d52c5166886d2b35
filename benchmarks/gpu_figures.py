"""Take the figures that need a GPU, the most valuable first, within a number of minutes.

    scripts/gpu-figures OUT --minutes 9

Each goes to OUT/figures.json and OUT/figures.md as it finishes. Call it again to go on: only
figures.json must be there. Items that failed are tried again once all others have had their turn.
On a CPU it rehearses the same code with miniatures.
"""

import signal
import subprocess
import sys
import time
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import tyro

from benchmarks import items, presentation, turns
from benchmarks.results import editing, read
from jchgen.base.files import write_json

PROBE = "import jax; print(jax.devices()[0].device_kind)"
SPARE_SECONDS = 3
# An item that takes this many times its guess is stopped, so that one hang does not cost the call.
PATIENCE = 3


def main(out: Path, /, minutes: float, jobs: int = 1, only: tuple[str, ...] = ()) -> None:
    """
    Args:
        out: The folder for the figures.
        minutes: The command ends within this time.
        jobs: Items that compile side by side. While one is timed, the others are paused.
        only: Take just the items of these names, whether or not they are done.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its item stops too
    end, path = time.time() + 60 * minutes - SPARE_SECONDS, out / "figures.json"
    device, content = _device(60 * minutes), read(path)
    small = device == "cpu"
    if content.setdefault("rehearsal", small) != small:
        kinds = "a rehearsal on a CPU" if content["rehearsal"] else "an accelerator"
        raise SystemExit(
            f"{path} is from {kinds}, and JAX finds {device} here. Choose another OUT."
        )
    write_json(path, content)

    if unknown := set(only) - set(items.ITEMS):
        raise SystemExit(f"No item is named {min(unknown)}. There are: {', '.join(items.ITEMS)}.")
    names = list(only) or _waiting(content)

    def take(name: str) -> bool:
        needed, left = 60 * items.ITEMS[name].minutes, end - time.time()
        # A call that is shorter than its first item still tries it.
        if left <= 0 or (name != names[0] and left < needed):
            return False
        state = items.run(path, name, small, min(left, PATIENCE * needed * jobs))
        with editing(path) as content:
            content["items"][name]["device"] = device
            (out / "figures.md").write_text(presentation.tables(content), "utf-8")
        return state == "failed"

    # A training is given a time, and so needs the machine throughout.
    shared = [name for name in names if jobs > 1 and items.ITEMS[name].suite != "scores"]
    with turns.sharing(), ThreadPool(jobs) as pool:
        failures = pool.map(take, shared, chunksize=1)
    failed = any(failures + [take(name) for name in names if name not in shared])
    waiting = _waiting(read(path))
    print(f"Still to do: {', '.join(waiting)}." if waiting else "All figures are taken.")
    sys.exit(int(failed))


def _device(seconds: float) -> str:
    """From another process, as some devices serve only one at a time."""
    words = [sys.executable, "-c", PROBE]
    try:
        return subprocess.check_output(words, text=True, timeout=seconds).strip()
    except subprocess.SubprocessError as error:
        raise SystemExit(f"JAX finds no device: {error}") from None


def _waiting(content: dict[str, Any]) -> list[str]:
    states = {name: record["state"] for name, record in content["items"].items()}
    names = [name for name, x in items.ITEMS.items() if x.available and states.get(name) != "done"]
    return sorted(names, key=lambda name: name in states)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
