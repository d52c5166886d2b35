"""A run's checkpoints: `weights` for sampling, and the `training` state that resuming adds.

Every process holds whole weights, so each reads on its own.
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from jchgen.base.console import note
from jchgen.base.errors import UserError, first_line, out_of_memory
from jchgen.base.hashing import fingerprint
from jchgen.base.processes import Processes
from jchgen.training.run_files import CONFIG_FILE, checkpoint_folder, checkpoint_steps

KEPT_CHECKPOINTS = 2
METADATA_BYTES = 2**20

Parts = dict[str, Any]


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run, self._folder = run, checkpoint_folder(run)

    def steps(self) -> list[int]:
        return checkpoint_steps(self._run)

    def load_weights(self, shapes: Any) -> Any:
        """Never those of an earlier checkpoint, which would pass for the finished model."""
        if not (steps := self.steps()):
            raise UserError(f"{self._run} has no checkpoint yet. Let its training go on.")
        return self._load(steps[0], {"weights": shapes})["weights"]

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

    def clear_after(self, step: int) -> None:
        """Remove what a kill left unfinished, and move later, damaged checkpoints aside."""
        for unfinished in self._folder.glob("*.*tmp*"):
            shutil.rmtree(unfinished)
        for damaged in filter(lambda other: other > step, self.steps()):
            aside = tempfile.mkdtemp(prefix=f"damaged-{damaged}-", dir=self._run)
            (self._folder / str(damaged)).rename(Path(aside, str(damaged)))

    def save(self, step: int, parts: Parts, processes: Processes) -> None:
        """Orbax needs every process to call this, though only the leader writes."""
        hashes: Any = {name: fingerprint(jax.tree.leaves(part)) for name, part in parts.items()}
        staged = self._folder / f"{step}.tmp"
        try:
            with processes.together():
                if processes.leads:
                    self._try_space(parts)
            ocp.save_checkpointables(staged, parts, custom_metadata=hashes)
        except UserError:
            raise
        except (ValueError, OSError) as error:  # TensorStore's type for a full disk is the first
            raise OSError(
                f"{self._folder}: a checkpoint cannot be written ({first_line(error)}). "
                "Earlier ones are kept. Make room, and run the command again."
            ) from error
        if not processes.leads:
            return
        # Orbax needs these markers, but not the local path that it writes in them.
        for marker in staged.rglob("commit_success.txt"):
            marker.write_bytes(b"")
        staged.rename(self._folder / str(step))
        for old in self.steps()[KEPT_CHECKPOINTS:]:
            shutil.rmtree((self._folder / str(old)).rename(self._folder / f"{old}.tmp"))

    def _try_space(self, parts: Parts) -> None:
        """Orbax meets a full disk with hundreds of tracebacks, and only a write shows a quota."""
        with tempfile.TemporaryFile(dir=self._run) as trial:
            trial.write(bytes(METADATA_BYTES))
            trial.writelines(np.ravel(leaf).data for leaf in jax.tree.leaves(parts))

    def _load(self, step: int, shapes: Parts) -> Parts:
        path = self._folder / str(step)
        targets = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
        try:
            with _unaccompanied():
                hashes: Any = ocp.checkpointables_metadata(path).custom_metadata or {}
                parts = {n: ocp.load(path, targets[n], checkpointable_name=n) for n in shapes}
            # Orbax checks neither the shapes nor the values of NumPy arrays.
            if jax.tree.map(np.shape, parts) != jax.tree.map(np.shape, targets):
                raise ValueError(f"its shapes are not those of {CONFIG_FILE}")
            for name in parts.keys() & hashes.keys():
                if fingerprint(jax.tree.leaves(parts[name])) != hashes[name]:
                    raise ValueError(f"its {name} are not what was saved")
        except Exception as error:
            if out_of_memory(error):
                raise
            remedy = "run its training again, which goes on from the one before"
            if step == min(self.steps()):
                remedy = f"remove {self._folder} and train from the start"
            raise UserError(
                f"{path} is damaged ({first_line(error)}). Restore it, or {remedy}."
            ) from error
        return parts


def _unaccompanied() -> Any:
    """Orbax would otherwise wait for all processes of the job."""
    context, me = ocp.Context(), jax.process_index()
    if jax.process_count() > 1:
        context.multiprocessing.primary_host = me
        context.multiprocessing.active_processes = {me}
        context.multiprocessing.barrier_sync_key_prefix = f"process{me}"
    return context
