"""Forecast a dataset of histories into a file or a dataset folder, a shard at a time."""

import math
from pathlib import Path

import numpy as np

from jchgen.base.console import progress
from jchgen.data.dataset import SHARD_BYTES, Columns, Dataset, Recipe, Timing
from jchgen.data.outputs import write_output
from jchgen.data.pipeline import Index
from jchgen.forecast.model import ForecastModel


def write_forecasts(
    model: ForecastModel,
    histories: Dataset[Timing],
    out: Path,
    *,
    draws: int,
    horizon: int | None,
    steps: int | None,
    seed: int,
) -> None:
    index = Index(histories.of_kind(Timing))
    for block, first in zip(histories.blocks, index.starts, strict=False):
        model.usable(histories.name, block["csi"], first)
    count = len(index.usable)
    sequence_bytes = 8 * draws * (horizon or model.config.horizon) * math.prod(model.grid)
    rows = max(SHARD_BYTES // max(sequence_bytes, index.row_bytes), 1)

    with progress("predicting", count) as bar:

        def make_shard(shard: int) -> Columns:
            first = shard * rows
            future = model.predict(
                index.load(np.arange(first, min(first + rows, count)))["csi"],
                draws=draws,
                horizon=horizon,
                steps=steps,
                seed=seed,
                first=first,
                on_progress=lambda done: bar.reach(first + done),
            )
            return {"csi": future}

        provenance = {
            "command": "predict",
            "settings": {"draws": draws, "horizon": horizon, "steps": steps, "seed": seed},
            "history_hash": index.fingerprint,
            "model_hash": model.fingerprint(),
        }
        recipe = Recipe(histories.info, provenance, math.ceil(count / rows), make_shard)
        write_output(out, recipe, count, count * sequence_bytes)
