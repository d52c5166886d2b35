"""Forecast a dataset of histories into a file or a dataset folder, a shard at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jchgen.data.dataset import Columns, Dataset, Timing
from jchgen.data.outputs import Output, rows_per_shard
from jchgen.data.pipeline import Index
from jchgen.forecast.model import ForecastModel


def write_forecasts(
    model: ForecastModel,
    histories: Dataset[Timing],
    out: Output,
    *,
    draws: int,
    horizon: int | None,
    steps: int | None,
    seed: int,
) -> None:
    settings: dict[str, Any] = {"draws": draws, "horizon": horizon, "steps": steps, "seed": seed}
    frames = model.settings(draws, horizon, steps).horizon  # refuses before anything is written
    index = Index(
        histories.of_kind(Timing),
        lambda block, first: model.usable(histories.name, block["csi"], first),
    )

    def make_rows(first: int, stop: int, on_progress: Callable[[int], None]) -> Columns:
        history = index.load(np.arange(first, stop))["csi"]
        # Its axes were checked when the file was opened.
        csi = model.predict(
            history, first=first, as_given=True, on_progress=on_progress, **settings
        )
        return {"csi": csi}

    provenance = {
        "command": "predict",
        "settings": settings,
        "history_hash": index.fingerprint,
        "model_hash": model.fingerprint(),
    }
    future_bytes = 8 * draws * frames * math.prod(model.grid)
    out.write_rows(
        "predicting",
        replace(histories.info, past=None),
        provenance,
        make_rows,
        count=len(index.usable),
        row_bytes=future_bytes,
        per_shard=rows_per_shard(max(future_bytes, index.row_bytes)),
    )
