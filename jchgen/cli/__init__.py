"""The `jchgen` command. Each command's module is imported only when it is called."""

import importlib
import sys
from collections.abc import Sequence

from jchgen.base.errors import UserError

COMMANDS = {
    "train": "Learn a site's channels, or to predict CSI; run it again to resume",
    "sample": "Generate channels from a run",
    "predict": "Forecast CSI from its history",
    "evaluate": "Score runs beside simple baselines",
    "downstream compression": "Test whether generated channels help CRNet to compress CSI",
    "downstream alignment": "Test whether they help a network to align beams",
    "convert": "Bring in another tool's file, or write a dataset in another form",
    "inspect": "Summarise and draw a dataset, a file or a run",
    "export site": "Ray-trace a site with Sionna RT into a dataset folder",
    "export cdl": "Write CSI sequences from Sionna's 3GPP models to a dataset folder",
    "export stochastic": "Write 3GPP UMi or UMa channels for a site's BS, panels and positions",
}
USAGE = "\n".join(
    ["usage: jchgen COMMAND [--help]", ""]
    + [f"  {command:<24}{summary}" for command, summary in COMMANDS.items()]
    + ["", "example: jchgen train && jchgen sample runs/site_fast --count 1000 --out channels.npz"]
)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (UserError, OSError) as error:
        print(f"jchgen: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("jchgen: interrupted.", file=sys.stderr)
        sys.exit(130)


def _dispatch(arguments: list[str]) -> None:
    for words in map(str.split, COMMANDS):
        if arguments[: len(words)] == words:
            importlib.import_module(f"jchgen.cli.{'_'.join(words)}").run(arguments[len(words) :])
            return
    if not {"-h", "--help"} & set(arguments):
        cause = f"no command {' '.join(arguments[:2])!r}." if arguments else "name a command."
        raise UserError(f"{cause} Choose from: {', '.join(COMMANDS)}. See jchgen --help.")
    print(USAGE)
