"""The routes of moving users: a position for each frame, in the user's metres."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError
from jchgen.data.arrays import READERS, open_arrays
from jchgen.data.dataset import as_positions
from jchgen.data.geography import in_metres
from jchgen.importers.opening import read_positions
from jchgen.inference.batching import whole

MOST_FRAMES = 2**16

Tracks = Float[np.ndarray, "n frames coordinates"]


def as_tracks(what: str, values: Any) -> Tracks:
    """Checked tracks in float64. A lone one may lack the first axis."""
    values = np.asarray(values)
    if values.ndim not in (2, 3) or values.shape[-1] not in (2, 3) or not values.size:
        raise UserError(f"{what} has shape {values.shape}; expected [N, frames, 2 or 3].")
    whole(f"The number of frames in {what}", values.shape[-2], 1, MOST_FRAMES)
    points = as_positions(what, values.reshape(-1, values.shape[-1]))
    return points.reshape(-1, *values.shape[-2:])


def straight(
    starts: Float[np.ndarray, "n coordinates"],
    frames: int,
    frame_period_s: float,
    speed_kmh: tuple[float, float],
    seed: int,
    first: int,
) -> Tracks:
    """Level, at a heading and a speed that depend only on the seed and the row's number."""
    low, high = speed_kmh
    if not 0 <= low <= high < np.inf:
        raise UserError(f"--speed-kmh {low:g} {high:g}: give the lowest speed, then the highest.")
    if not 0 < frame_period_s < np.inf:
        raise UserError(f"--frame-period-s {frame_period_s}: give a time above 0.")
    # Philox makes four numbers for each step of its counter.
    rng = np.random.Generator(np.random.Philox(key=seed, counter=first))
    turn, share = rng.random((len(starts), 4)).T[:2]
    heading = np.column_stack([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn), 0 * turn])
    step = heading[:, : starts.shape[1]] * (low + share[:, None] * (high - low)) / 3.6
    times = np.arange(whole("frames", frames, 1, MOST_FRAMES)) * frame_period_s
    travelled = times[:, None] * step[:, None]
    return starts[:, None] + travelled


def read_tracks(
    path: Path, variable: str | None, frames: int | None, projection: str | None
) -> Tracks:
    """An array [N, frames, 2 or 3]; or positions, point after point, with `frames` to a track."""
    arrays = open_arrays(path) if path.suffix.lower() in READERS.keys() - {".dat"} else {}
    names = [variable] if variable else ["tracks", "positions", *list(arrays) * (len(arrays) == 1)]
    array = next((arrays[name] for name in names if name in arrays), None)
    if array and len(array.shape) == 3:
        tracks = as_tracks(str(array), array.whole())
        if frames not in (None, tracks.shape[1]):
            raise UserError(f"{array} has {tracks.shape[1]} frames. Leave out --frames.")
        return in_metres(projection, tracks)
    points = read_positions(path, array.name if array else variable, projection)
    if len(points) % (frames := frames or len(points)):
        raise UserError(f"{path} has {len(points):,} points, no multiple of --frames {frames}.")
    return as_tracks(str(path), points.reshape(-1, frames, points.shape[1]))
