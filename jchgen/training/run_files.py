"""Where a run folder is, and the names of its files."""

from pathlib import Path

from jchgen.base.errors import UserError

CONFIG_FILE = "config.json"
CHECKPOINTS = "checkpoints"
LOG_FILE = "metrics.jsonl"
SPLIT_FILE = "split.npz"
# Copies of rows, so that a run is evaluated without the dataset that it came from.
TRAIN_FILE = "train.npz"
TEST_FILE = "test.npz"
UNUSED_FILE = "unused.npz"
COPY_BYTES = 2**26
PRETRAINED = Path(__file__).parents[1] / "pretrained"


def checkpoint_folder(run: Path) -> Path:
    """Absolute, as Orbax needs. Its TensorStore would take a backslash for a slash."""
    if "\\" in str(folder := (run / CHECKPOINTS).resolve()):
        raise UserError(f"{folder.parent}: a run's path cannot hold a backslash. Choose another.")
    return folder


def checkpoint_steps(run: Path) -> list[int]:
    """The newest first. A checkpoint has its bare number only while it is whole."""
    names = [path.name for path in checkpoint_folder(run).glob("*")]
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def locate(run: str | Path) -> Path:
    """`pretrained` is the shipped predictor, unless there is a run folder of that name."""
    shipped = str(run) == PRETRAINED.name and not Path(run, CONFIG_FILE).exists()
    return PRETRAINED if shipped else Path(run)
