"""Choose the sequences that predictors are scored on: none that they have seen."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from jchgen.base.bootstrap import Units
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Dataset, Timing
from jchgen.data.npz import read_arrays
from jchgen.data.split import Rows
from jchgen.data.windows import FEWEST_MEASURED_FRAMES, Windows, frame_sketches
from jchgen.forecast import times
from jchgen.forecast.model import ForecastModel, History
from jchgen.importers.opening import open_dataset
from jchgen.training.run_files import SEEN_FILE, SPLIT_FILE, TEST_FILE
from jchgen.training.run_folder import read_header

MOST_VALUES = 2**25
SIMULATED = 100


@dataclass(frozen=True)
class Sequences:
    link: Timing
    history: int
    """The frames before those to forecast."""
    csi: History
    times_s: Float[np.ndarray, "n frames"] | None = None
    source: Dataset[Timing] | None = None
    """None: they are simulated."""
    rows: Rows | None = None
    """The sequence of the `source` that each is cut from."""

    @cached_property
    def units(self) -> Units:
        """Windows that overlap are not independent. A unit spans twice their length."""
        frames, units, reach = self.csi.shape[1], [0], 0
        for earlier, later in itertools.pairwise(self.csi):
            first = later.any(axis=(1, 2)).argmax()
            same = (earlier[first + 1 :] == later[first]).all(axis=(1, 2))
            reach += int(same.argmax()) + 1 if same.any() else 2 * frames
            units.append(units[-1] + (reach >= 2 * frames))
            reach *= reach < 2 * frames
        return np.array(units)

    def times_in_frames(self) -> Float[np.ndarray, "n frames"]:
        horizon = self.csi.shape[1] - self.history
        if self.times_s is None:
            return times.even(len(self.csi), self.history, horizon)
        return times.in_frames(self.times_s, self.history, horizon, self.link.frame_period_s)


def unseen_sequences(
    runs: dict[Path, ForecastModel],
    data: Dataset[Timing] | None,
    history: int | None = None,
    horizon: int | None = None,
    in_place: bool = False,
) -> Sequences:
    """Of `data`; or else the first run's test split, or fresh simulated ones.

    If `in_place`, each must be a row of `data`.
    """
    folders, configs = list(runs), [model.config for model in runs.values()]
    trained_on = [read_header(folder).data.get("fingerprint") for folder in folders]
    takes_gaps = all(model.family.takes_gaps for model in runs.values())
    usual = history or max(x.history for x in configs), horizon or min(x.horizon for x in configs)

    def cut(data: Dataset[Timing], past: int, ahead: int, start: int | None = None) -> Windows:
        return Windows(data, past + ahead, past if takes_gaps else None, start)

    past, source = usual[0], next(iter(trained_on), None)
    if data is None and source is None:
        link = configs[0].synthetic
        csi = link.held_out("test", SIMULATED, sum(usual))
        return Sequences(replace(link.timing(), recorded=False), past, csi)
    if data is not None:
        past, ahead, start = _as_marked(data, history, horizon) or (*usual, None)
        windows = cut(data, past, ahead, start)
        source = windows.fingerprint
    if source in trained_on:
        if in_place:
            raise UserError(
                f"{folders[trained_on.index(source)]} trained on this data, so generated "
                "forecasts cannot be scored beside it. Give other sequences with --data."
            )
        number, past = trained_on.index(source), usual[0]
        if data is not None:
            note(f"{folders[number]} trained on {data.name}, so only its test split is scored.")
        windows = cut(data := _held_out(folders, trained_on, number), *usual)

    index, rows = windows.index, np.flatnonzero(windows.usable)
    if not len(rows):
        fault = f"under {FEWEST_MEASURED_FRAMES} measured frames of history, or none after it"
        fault = fault if takes_gaps else "a frame of zeros"
        raise UserError(f"Every window of {index.dataset.name} has {fault}.")
    for folder, fingerprint in zip(folders, trained_on, strict=True):
        seen = _seen(folder, windows, fingerprint not in (None, source))[rows]
        if seen.all():
            raise UserError(
                f"Every window of {index.dataset.name} has frames that {folder} trained on or was "
                "validated on. Give other sequences with --data."
            )
        if seen.any():
            note(f"Left out {seen.sum():,} windows of {index.dataset.name} that {folder} has seen.")
        rows = rows[~seen]
    if len(rows) > (most := max(MOST_VALUES // np.prod(index.row_shape), 1)):
        note(f"Scoring a random {most:,} of {len(rows):,} windows.")
        rows = np.random.default_rng(0).choice(rows, most, replace=False)
    origins = np.sort(rows) // windows.per_recording
    return Sequences(index.dataset.info, past, **index.load(rows), source=data, rows=origins)


def _as_marked(
    data: Dataset[Timing], history: int | None, horizon: int | None
) -> tuple[int, int, int] | None:
    """The history, the horizon and their first frame, if the key `past` says where they meet."""
    if (past := data.of_kind(Timing).info.past) is None:
        return None
    rest = data.blocks[0]["csi"].shape[1] - past
    if (history or past) > past or (horizon or 1) > rest:
        raise UserError(
            f"{data.name} has {past + rest} frames, of which its key `past` makes {past} the "
            "history. Keep --history and --horizon within that, or leave the key out."
        )
    return history or past, horizon or rest, past - (history or past)


def _seen(run: Path, windows: Windows, of_other_data: bool) -> Bool[np.ndarray, " windows"]:
    if (run / SEEN_FILE).exists():
        known = read_arrays(run / SEEN_FILE, ["frames"])["frames"]
        return windows.known_pairs(known).sum(axis=1) > 0
    if of_other_data:
        # Before format 4 a run kept only its test split. Data that holds some of that is its own.
        test = frame_sketches(read_arrays(run / TEST_FILE, ["csi"])["csi"]).reshape(-1, 8)
        if (held_out := windows.known_pairs(test)).any():
            return (~held_out).sum(axis=1) > 0
        note(
            f"{run} is from an earlier jchgen, and cannot tell whether it trained on these "
            "sequences. Run its `jchgen train` command again, which only adds that record."
        )
    return np.zeros(len(windows.usable), bool)


def _held_out(folders: list[Path], trained_on: list[str | None], source: int) -> Dataset[Timing]:
    """The test split of one run, if it is that of every run that trained on the same data."""
    tests = [
        read_arrays(folder / SPLIT_FILE, ["test"])["test"]
        for folder, data in zip(folders, trained_on, strict=True)
        if data == trained_on[source]
    ]
    if not tests[0].size:
        raise UserError(f"{folders[source]} held out no sequences. Give other ones with --data.")
    if any(set(test) != set(tests[0]) for test in tests):
        raise UserError("These runs split one dataset differently. Give new sequences with --data.")
    return open_dataset(folders[source] / TEST_FILE)
