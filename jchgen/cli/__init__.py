"""The `jchgen` command. Each command's module is imported only when it is called."""

import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from jchgen.base.errors import UserError, first_line, out_of_memory
from jchgen.base.version import VERSION
from jchgen.cli import process

COMMANDS = {
    "train": "Learn a site's channels, or to predict CSI; run it again to resume",
    "sample": "Generate channels from a run",
    "predict": "Forecast CSI from its history",
    "evaluate": "Score runs, or any tool's output, beside simple baselines",
    "downstream compression": "Test whether generated channels help CRNet to compress CSI",
    "downstream alignment": "Test whether they help a network to align beams",
    "downstream estimation": "Test whether a twin helps to estimate channels from few pilots",
    "convert": "Bring in another tool's file, or write a dataset in another form",
    "inspect": "Summarise and draw a dataset, a file or a run",
    "export site": "Ray-trace a site with Sionna RT into a dataset folder",
    "export cdl": "Write CSI sequences from Sionna's 3GPP models to a dataset folder",
    "export stochastic": "Write 3GPP UMi or UMa channels for a site's BS, panels and positions",
    "export model": "Write a sampler or a predictor as a file that runs without jchgen",
}
COMPUTING = ("train", "sample", "predict", "evaluate", "downstream")
MEMORY_REMEDY = (
    "Ask for fewer --draws or a smaller --batch-size, or free some. Finished work is kept."
)
USAGE = "\n".join(
    ["usage: jchgen COMMAND [--help] | --version", ""]
    + [f"  {command:<24}{summary}" for command, summary in COMMANDS.items()]
    + ["", "example: jchgen train && jchgen sample runs/site_fast --count 1000 --out channels.npz"]
)


def main(arguments: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    process.set_up()
    if words and words[0] in COMPUTING:
        process.reuse_memory()
    execute(words)


def execute(arguments: Sequence[str]) -> None:
    try:
        _dispatch(list(arguments))
    except (UserError, OSError) as error:
        _leave(str(error), 2)
    except KeyboardInterrupt:
        _leave("interrupted.", 130)
    except (MemoryError, RuntimeError, ValueError) as error:
        if not out_of_memory(error):
            raise
        _leave(f"out of memory ({first_line(error)}). {MEMORY_REMEDY}", 2)


def _leave(message: str, status: int) -> NoReturn:
    print(f"jchgen: {message}", file=sys.stderr)
    sys.exit(status)


def _dispatch(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(f"jchgen {VERSION}")
        return
    for words in map(str.split, COMMANDS):
        if arguments[: len(words)] == words:
            if words[0] in COMPUTING:
                process.mention_unused_gpu()
            importlib.import_module(f"jchgen.cli.{'_'.join(words)}").run(arguments[len(words) :])
            return
    if not {"-h", "--help"} & set(arguments):
        cause = f"no command {' '.join(arguments[:2])!r}." if arguments else "name a command."
        raise UserError(f"{cause} Choose from: {', '.join(COMMANDS)}. See jchgen --help.")
    print(USAGE)
