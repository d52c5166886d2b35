"""A run folder: its config and its arrays. docs/formats.md gives the format."""

import json
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from orbax.checkpoint import step as orbax_steps
from pydantic import TypeAdapter, ValidationError

from jchgen.base import devices, files
from jchgen.base.errors import UserError, reading
from jchgen.base.settings import as_json, differences
from jchgen.base.version import VERSION
from jchgen.data.npz import read_arrays
from jchgen.radio.panels import Site
from jchgen.training.config import PACING_FIELDS, Task, TrainConfig
from jchgen.training.migrations import FORMAT_VERSION, upgraded
from jchgen.training.run_files import CHECKPOINTS, CONFIG_FILE, SPLIT_FILE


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
    with reading(run / CONFIG_FILE, "a run's config"):
        return upgraded(header)


def checkpoint_folder(run: Path) -> Path:
    """Absolute, as Orbax needs. Its TensorStore would take a backslash for a slash."""
    if "\\" in str(folder := (run / CHECKPOINTS).resolve()):
        raise UserError(f"{folder.parent}: a run's path cannot hold a backslash. Choose another.")
    return folder


def checkpoint_steps(run: Path) -> list[int]:
    """The newest first. Not by a `Checkpointer`, which writes and waits for all processes."""
    found = orbax_steps.standard_name_format().find_all(checkpoint_folder(run))
    return sorted((each.step for each in found), reverse=True)


def unrecorded_length(run: Path) -> int:
    """The steps that a run of format 1 to 3 was to make, which its checkpoints do not say."""
    header = read_header(run)
    config = header.config
    if config["steps"] is not None:
        return int(config["steps"])
    if not (run / SPLIT_FILE).exists():  # shared without its data, so it cannot be known
        return 0
    rows = len(read_arrays(run / SPLIT_FILE, ["train"])["train"])
    if "neighbours" in config:  # the path model learned from a bounded share of its users
        row_bytes = 8 * math.prod(
            TypeAdapter(Site).validate_python(header.data["site"]).channel_shape
        )
        rows = min(rows, max(2**27 // (config["neighbours"] * row_bytes), 8), 4096)
        rows -= max(rows // 4, 1)
    return math.ceil(config["epochs"] * rows / config["batch_size"])


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with files.atomic(path) as partial, partial.open("w+b") as file:
        np.savez(file, **arrays)
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment = files.RUN_MARK


@contextmanager
def claim(
    run: Path, config: TrainConfig, data: dict[str, Any], fill: Callable[[], None]
) -> Iterator[None]:
    """Hold `run` for training: a new folder, or one with the same config and data.

    `fill` writes what the task keeps there. Of several processes, only the leader calls it.
    """
    stored = json.loads(json.dumps(data))
    header = RunHeader(FORMAT_VERSION, VERSION, config.task, as_json(config), stored)

    @contextmanager
    def held() -> Iterator[None]:
        # Before the lock, which would leave a file there.
        _refuse_other_content(run, header, type(config))
        with files.exclusive(run):
            _refuse_other_content(run, header, type(config))
            if not checkpoint_steps(run):
                files.write_json(run / CONFIG_FILE, as_json(header))
            fill()
            yield

    # What these refuse must leave no folder behind.
    checkpoint_folder(run)
    devices.training_mesh(config.batch_size)
    with devices.processes().led(held()):
        yield


def _refuse_other_content(run: Path, header: RunHeader, schema: type[TrainConfig]) -> None:
    if files.is_unused(run):
        return
    if not (run / CONFIG_FILE).exists():
        raise UserError(f"{run} exists and is not a run folder. Choose another --workdir.")
    stored = read_header(run, header.task)
    with suppress(ValidationError):  # a field that an earlier format lacks has its default
        stored = replace(stored, config=as_json(TypeAdapter(schema).validate_python(stored.config)))
    # A batch that did not fit in memory has left nothing that depends on its size.
    pacing = dict.fromkeys(PACING_FIELDS + ("batch_size",) * (not checkpoint_steps(run)))
    for what, old, new in (
        ("config", stored.config | pacing, header.config | pacing),
        ("dataset", stored.data, header.data),
    ):
        if difference := next(differences(old, new), None):
            raise UserError(
                f"{run} holds a run with another {what}: {difference}. Choose another --workdir."
            )
