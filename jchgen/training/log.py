"""A run's figures, as JSON lines and for TensorBoard."""

import json
from pathlib import Path

from tensorboardX import SummaryWriter

from jchgen.base import files
from jchgen.base.errors import reading
from jchgen.training.run_files import LOG_FILE


class MetricsLog:
    def __init__(self, run: Path, step: int) -> None:
        """Continue the log from `step`. Later entries are about to be made again."""
        self._path = run / LOG_FILE
        if self._path.exists():
            with reading(self._path, "a metrics log"):
                whole_lines = self._path.read_text().split("\n")[:-1]
                kept = [line + "\n" for line in whole_lines if json.loads(line)["step"] <= step]
            with files.atomic(self._path) as partial:
                partial.write_text("".join(kept))
        # Absolute, as the writer takes a prefix such as "s3:" for a remote store.
        self._board = SummaryWriter(str((run / "tensorboard").resolve()), purge_step=step + 1)

    def write(self, step: int, figures: dict[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **figures}) + "\n")
        for name, value in figures.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._board.close()
