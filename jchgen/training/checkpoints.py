"""A run's checkpoints: `weights` for sampling, and the `training` state that resuming adds.

Every process holds whole weights, so each reads on its own.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from jchgen.base.console import note
from jchgen.base.errors import UserError, first_line, out_of_memory
from jchgen.base.hashing import fingerprint
from jchgen.base.processes import Processes
from jchgen.training.run_files import CONFIG_FILE
from jchgen.training.run_folder import checkpoint_folder, checkpoint_steps, unrecorded_length

KEPT_CHECKPOINTS = 2
METADATA_BYTES = 2**20
LENGTH_KEY = "total_steps"

Parts = dict[str, Any]


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run, self._folder = run, checkpoint_folder(run)
        self._records: dict[int, Any] = {}

    def steps(self) -> list[int]:
        return checkpoint_steps(self._run)

    def load_weights(self, shapes: Any) -> Any:
        """Never those of an earlier checkpoint, which would pass for the finished model."""
        step = self._newest()
        weights = self._load(step, {"weights": shapes})["weights"]
        if unfinished := self.unfinished(step):
            note(unfinished)
        return weights

    def unfinished(self, step: int | None = None) -> str | None:
        """What to tell the user, if training has stopped short. None: at the newest checkpoint."""
        step = step or self._newest()
        total = self._record(step).get(LENGTH_KEY) or unrecorded_length(self._run)
        if step >= total:
            return None
        return (
            f"{self._run} is unfinished: its training stopped at step {step:,} of {total:,}. "
            "To finish it, run the same `jchgen train` command or `jchgen.fit` call again."
        )

    def load_newest_sound(self, get_shapes: Callable[[], Parts]) -> tuple[int, Parts | None]:
        """The step to resume at, and its parts as NumPy arrays."""
        if not (steps := self.steps()):
            return 0, None
        shapes = get_shapes()
        for step in steps[:-1]:
            try:
                return step, self._load(step, shapes)
            except UserError:
                note(f"The checkpoint of step {step:,} is damaged. Trying the one before it.")
        return steps[-1], self._load(steps[-1], shapes)

    def set_aside_after(self, step: int) -> None:
        """Later checkpoints are damaged, but may still be of use to their owner."""
        for damaged in filter(lambda other: other > step, self.steps()):
            aside = tempfile.mkdtemp(prefix=f"damaged-{damaged}-", dir=self._run)
            (self._folder / str(damaged)).rename(Path(aside, str(damaged)))

    def save(self, step: int, total_steps: int, parts: Parts, processes: Processes) -> None:
        """Orbax needs every process to call this, though only the leader writes."""
        record: Any = {name: fingerprint(jax.tree.leaves(part)) for name, part in parts.items()}
        try:
            with processes.together():
                if processes.leads:
                    self._require_room(sum(leaf.nbytes for leaf in jax.tree.leaves(parts)))
            with ocp.training.Checkpointer(
                self._folder,
                preservation_policy=ocp.training.preservation_policies.LatestN(KEPT_CHECKPOINTS),
                cleanup_tmp_directories=True,
                lightweight_initialize=True,  # so that damage to an older one stops nothing
            ) as checkpointer:
                record[LENGTH_KEY] = total_steps
                # Without `overwrite`, Orbax 0.12.4 fails on the dates that it has not read.
                checkpointer.save_checkpointables(
                    step, parts, force=True, overwrite=True, custom_metadata=record
                )
        except UserError:
            raise
        except (ValueError, OSError) as error:  # TensorStore's type for a full disk is the first
            raise OSError(
                f"{self._folder}: a checkpoint cannot be written ({first_line(error)}). "
                "Earlier ones are kept. Make room, and run the command again."
            ) from error
        if processes.leads:
            # Orbax needs these markers, but not the local path that it writes in them.
            for marker in (self._folder / str(step)).rglob("commit_success.txt"):
                marker.write_bytes(b"")

    def _require_room(self, size_bytes: int) -> None:
        """Asks for the room without writing, which shows a quota too.

        Orbax meets a full disk with dozens of tracebacks, and leaves the other processes waiting.
        """
        if sys.platform == "linux":
            with tempfile.TemporaryFile(dir=self._run) as file:
                os.posix_fallocate(file.fileno(), 0, size_bytes + METADATA_BYTES)

    def _newest(self) -> int:
        if not (steps := self.steps()):
            raise UserError(f"{self._run} has no checkpoint yet. Let its training go on.")
        return steps[0]

    def _record(self, step: int) -> Any:
        """A hash of each part, and the run's length. Earlier releases stored less, or nothing."""
        if step not in self._records:
            with self._reading(step) as path:
                metadata = ocp.checkpointables_metadata(path)
                if metadata.init_timestamp_nsecs is None:  # Orbax would go on without the hashes
                    raise ValueError("its metadata cannot be read")
            self._records[step] = metadata.custom_metadata or {}
        return self._records[step]

    def _load(self, step: int, shapes: Parts) -> Parts:
        targets = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
        hashes = self._record(step)
        with self._reading(step) as path:
            parts = {n: ocp.load(path, targets[n], checkpointable_name=n) for n in shapes}
            # Orbax checks neither the shapes nor the values of NumPy arrays.
            if jax.tree.map(np.shape, parts) != jax.tree.map(np.shape, targets):
                raise ValueError(f"its shapes are not those of {CONFIG_FILE}")
            for name in parts.keys() & hashes.keys():
                if fingerprint(jax.tree.leaves(parts[name])) != hashes[name]:
                    raise ValueError(f"its {name} are not what was saved")
        return parts

    @contextmanager
    def _reading(self, step: int) -> Iterator[Path]:
        path = self._folder / str(step)
        try:
            with _unaccompanied():
                yield path
        except Exception as error:
            if out_of_memory(error):
                raise
            remedy = "run its training again, which goes on from the one before"
            if step == min(self.steps()):
                remedy = f"remove {self._folder} and train from the start"
            raise UserError(
                f"{path} is damaged ({first_line(error)}). Restore it, or {remedy}."
            ) from error


def _unaccompanied() -> Any:
    """Orbax would otherwise wait for all processes of the job."""
    context, me = ocp.Context(), jax.process_index()
    if jax.process_count() > 1:
        context.multiprocessing.primary_host = me
        context.multiprocessing.active_processes = {me}
        context.multiprocessing.barrier_sync_key_prefix = f"process{me}"
    return context
