"""Sionna's CSI sequences to a dataset folder."""

import importlib.metadata
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le, MinLen

from jchgen.base.console import progress
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Natural, Positive, as_json, checked
from jchgen.data.dataset import Columns, Recipe
from jchgen.data.records import write_records
from jchgen.radio.panels import Panel, Panels
from jchgen.simulate.link import Link

SHARD_VALUES = 2**21
MAX_SEQUENCE_VALUES = 2**24

Model = Literal["A", "B", "C", "D", "E", "UMi", "UMa", "traced"]


@dataclass(frozen=True)
class SequenceExport(Link):
    models: Annotated[tuple[Model, ...], MinLen(1)] = ("A", "B", "C", "D", "E")
    """Each sequence takes one of these at random: a CDL profile, an urban model of TR 38.901, or
    a user moving through Sionna RT's Munich."""
    bs_panel: tuple[Count, Count] | None = None
    """Rows and columns of a planar panel, in place of the line of --antennas."""
    bs_polarisations: Literal[1, 2] | None = None
    """Antennas at each place of the panel: one vertical, or two at ±45°. None: 1."""
    bs_spacing: tuple[Positive, Positive] | None = None
    """Between its rows and between its columns, in wavelengths. None: 0.5."""
    count: Count = 1000
    """Sequences to make."""
    frames: Annotated[int, Ge(2), Le(4096)] = 40
    """Frames in each."""
    seed: Natural = 0
    """Seed of the channels."""

    @property
    def panels(self) -> Panels:
        rows, columns = self.bs_panel or (1, self.antennas)
        panel = Panel(rows, columns, self.bs_polarisations or 1, self.bs_spacing or Panel.spacing)
        return Panels(Panel(1, 1), panel)


def export_sequences(settings: SequenceExport, out: Path) -> int:
    """Write sequences of unit mean power into the dataset folder `out`, or finish doing so."""
    settings = checked(settings)
    panel = settings.panels.bs
    if settings.bs_panel and settings.antennas not in (Link.antennas, panel.size):
        raise UserError(f"--bs-panel gives {panel.size} antennas. Leave out --antennas.")
    if (settings.bs_polarisations or 1) > 1 and not settings.bs_panel:
        raise UserError("--bs-polarisations needs --bs-panel, such as --bs-panel 1 8.")
    if "traced" in settings.models and panel != Panel(panel.rows, panel.columns):
        raise UserError("--models traced takes neither --bs-polarisations nor --bs-spacing.")
    shape = (settings.frames, panel.size, len(settings.frequencies()))
    if math.prod(shape) > MAX_SEQUENCE_VALUES:
        raise UserError(
            f"--frames × --antennas × --subcarriers is at most {MAX_SEQUENCE_VALUES:,}."
        )
    rows = max(SHARD_VALUES // math.prod(shape), 1)

    simulators = {model: _simulator(model) for model in settings.models}

    with progress("simulating", settings.count) as bar:

        def make_shard(shard: int) -> Columns:
            rng = np.random.default_rng((settings.seed, shard))
            models = rng.choice(settings.models, min(rows, settings.count - shard * rows))
            csi = np.empty((len(models), *shape), np.complex64)
            for model in np.unique(models).tolist():
                count = int((models == model).sum())
                csi[models == model] = simulators[model](settings, count, shape[0], rng)
            bar.reach(shard * rows + len(csi))
            return {"csi": csi / np.sqrt((abs(csi) ** 2).mean(axis=(1, 2, 3), keepdims=True))}

        used = {"sionna-rt" if model == "traced" else "sionna-no-rt" for model in settings.models}
        tools = {tool: importlib.metadata.version(tool) for tool in sorted(used)}
        provenance = {"command": "export cdl", "settings": as_json(settings), **tools}
        shards = math.ceil(settings.count / rows)
        return write_records(out, Recipe(settings.timing(), provenance, shards, make_shard))


def _simulator(model: Model) -> Callable[[Link, int, int, np.random.Generator], np.ndarray]:
    """Each part of Sionna is an extra, and is imported only if it is needed."""
    if model == "traced":
        from jchgen.simulate.traced_motion import sequences as traced

        return traced
    from jchgen.simulate.sionna_phy import sequences

    return partial(sequences, model)
