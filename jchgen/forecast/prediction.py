"""Forecast a dataset of histories into a file or a dataset folder, a shard at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jchgen.base.console import note
from jchgen.data.dataset import Columns, Dataset, Timing
from jchgen.data.outputs import Output, rows_per_shard
from jchgen.data.pipeline import Index
from jchgen.forecast.findings import describe
from jchgen.forecast.model import ForecastModel


def write_forecasts(
    model: ForecastModel,
    histories: Dataset[Timing],
    out: Output,
    *,
    draws: int | None,
    horizon: int | None,
    steps: int | None,
    seed: int,
) -> None:
    """No `draws`: the point forecast."""
    settings: dict[str, Any] = {"draws": draws, "horizon": horizon, "steps": steps, "seed": seed}
    frames = model.settings(draws, horizon, steps).horizon  # refuses before anything is written
    link = histories.info
    findings: list[np.ndarray] = []
    index = Index(
        histories.of_kind(Timing),
        lambda block, first: model.usable(histories.name, block["csi"], first, link),
    )

    def make_rows(first: int, stop: int, on_progress: Callable[[int], None]) -> Columns:
        rows = index.load(np.arange(first, stop))
        csi = model.predict(
            rows["csi"],
            link=link,
            times_s=rows.get("times_s"),
            first=first,
            as_given=True,  # its axes were checked when the file was opened
            on_progress=on_progress,
            on_findings=lambda found: findings.append(np.r_[len(found[0]), np.sum(found, axis=1)]),
            **settings,
        )
        return {"csi": csi}

    provenance = {
        "command": "predict",
        "settings": settings,
        "history_hash": index.fingerprint,
        "model_hash": model.fingerprint(),
    }
    future_bytes = 8 * (draws or 1) * frames * math.prod(index.row_shape[1:])
    out.write_rows(
        "predicting",
        replace(link, past=None),
        provenance,
        make_rows,
        count=len(index.usable),
        row_bytes=future_bytes,
        per_shard=rows_per_shard(max(future_bytes, index.row_bytes)),
    )
    if findings and model.family.takes_gaps:
        sequences, *counts = np.array(findings).sum(axis=0)
        note(describe(counts, sequences))
