"""Where a run folder is, and the names of its files."""

from pathlib import Path

CONFIG_FILE = "config.json"
CHECKPOINTS = "checkpoints"
LOG_FILE = "metrics.jsonl"
SPLIT_FILE = "split.npz"
SEEN_FILE = "seen.npz"
# Copies of rows, so that a run is evaluated without the dataset that it came from.
TRAIN_FILE = "train.npz"
TEST_FILE = "test.npz"
UNUSED_FILE = "unused.npz"
COPY_BYTES = 2**26
PRETRAINED = Path(__file__).parents[1] / "pretrained"


def locate(run: str | Path) -> Path:
    """`pretrained` is the shipped predictor, unless there is a run folder of that name."""
    shipped = str(run) == PRETRAINED.name and not Path(run, CONFIG_FILE).exists()
    return PRETRAINED if shipped else Path(run)
