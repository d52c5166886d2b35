"""A run folder: its config, its arrays and its checkpoints. docs/formats.md gives the format."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp
from pydantic import TypeAdapter

from jchgen.base import files
from jchgen.base.errors import UserError, reading
from jchgen.base.settings import as_json, differences
from jchgen.base.version import VERSION
from jchgen.radio.panels import Site
from jchgen.training.config import PACING_FIELDS, TrainConfig
from jchgen.training.run_files import CHECKPOINTS, CONFIG_FILE

FORMAT_VERSION = 2
KEPT_CHECKPOINTS = 2

Task = Literal["site", "forecast"]


@dataclass(frozen=True)
class RunHeader:
    format_version: int
    jchgen: str
    task: Task
    config: dict[str, Any]
    data: dict[str, Any]
    """What the run learns from. Not its path, as both may move."""


def read_header(run: Path, task: Task | None = None) -> RunHeader:
    with reading(run, "a run"):
        if not (run / CONFIG_FILE).exists():
            raise UserError(f"{run} is not a run folder: it has no {CONFIG_FILE}.")
    header = files.read_json(run / CONFIG_FILE, RunHeader, FORMAT_VERSION)
    if task not in (None, header.task):
        raise UserError(f"{run} is a {header.task} run, and a {task} run is needed here.")
    return _upgraded(run, header)


def _upgraded(run: Path, header: RunHeader) -> RunHeader:
    """Format 1 knew only single polarisation, half-wavelength spacing and our antenna order."""
    if header.format_version > 1 or header.task != "site":
        return header
    with reading(run / CONFIG_FILE, "a site run's config"):
        site = TypeAdapter(Site).validate_python(header.data["site"])
    return replace(header, data=header.data | {"site": as_json(site)})


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with files.atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


@contextmanager
def claim(run: Path, task: Task, config: TrainConfig, data: dict[str, Any]) -> Iterator[None]:
    """Hold `run` for training: a new folder, or one with the same config and data."""
    header = RunHeader(FORMAT_VERSION, VERSION, task, as_json(config), json.loads(json.dumps(data)))
    _refuse_other_content(run, header)  # before the lock, which would leave a file there
    with files.exclusive(run):
        _refuse_other_content(run, header)
        if not (run / CONFIG_FILE).exists():
            files.write_json(run / CONFIG_FILE, as_json(header))
        yield


def _refuse_other_content(run: Path, header: RunHeader) -> None:
    if files.is_unused(run):
        return
    if not (run / CONFIG_FILE).exists():
        raise UserError(f"{run} exists and is not a run folder. Choose another --workdir.")
    stored = read_header(run, header.task)
    pacing = dict.fromkeys(PACING_FIELDS)
    for what, old, new in (
        ("config", stored.config | pacing, header.config | pacing),
        ("dataset", stored.data, header.data),
    ):
        if difference := next(differences(old, new), None):
            raise UserError(
                f"{run} holds a run with another {what}: {difference}. Choose another --workdir."
            )


class Checkpoints:
    """The `weights` that sampling needs, apart from the `training` state that resuming adds."""

    def __init__(self, run: Path) -> None:
        self._folder = (run / CHECKPOINTS).resolve()

    def latest_step(self) -> int | None:
        # Orbax gives a checkpoint its bare number only once it is whole.
        names = [path.name for path in self._folder.glob("*")]
        return max((int(name) for name in names if name.isdecimal()), default=None)

    def load(self, step: int, shapes: dict[str, Any]) -> dict[str, Any]:
        """The named parts of a checkpoint, on this machine's first device."""
        device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        targets = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=device), shapes
        )
        path = self._folder / str(step)
        with reading(path, "a checkpoint of this run"):
            return {
                name: ocp.load(path, targets[name], checkpointable_name=name) for name in shapes
            }

    def load_weights(self, shapes: Any) -> Any:
        if (step := self.latest_step()) is None:
            raise UserError(f"{self._folder.parent} has no checkpoint yet. Let its training go on.")
        return self.load(step, {"weights": shapes})["weights"]

    @contextmanager
    def saver(self) -> Iterator[Callable[[int, dict[str, Any]], None]]:
        """Saves go on in the background, and are finished when the block ends."""
        keep = ocp.training.preservation_policies.LatestN(KEPT_CHECKPOINTS)
        with ocp.training.Checkpointer(
            self._folder, preservation_policy=keep, cleanup_tmp_directories=True
        ) as checkpointer:
            yield lambda step, parts: checkpointer.save_checkpointables_async(
                step, parts, force=True
            )
