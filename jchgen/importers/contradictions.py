"""Refuse axes, positions, a panel or a spacing that the values plainly contradict.

Channels that show nothing either way pass: noise, rich scattering, or an uncalibrated array.
"""

import math

import numpy as np
from jaxtyping import Complex

from jchgen.base.errors import UserError
from jchgen.data.dataset import Timing
from jchgen.data.time_axis import (
    FEWEST_PAIRS,
    PROBED_ROWS,
    require_time_along_frames,
    require_time_not_last,
)
from jchgen.importers.degrees import share_one_spot
from jchgen.importers.named_array import NamedArray
from jchgen.importers.positions import Positions
from jchgen.importers.questions import Vectors, arrangements, on_grid, only, panels_of, probe
from jchgen.radio.antenna_order import NAMED_ORDERS
from jchgen.radio.panels import Panel, Site
from jchgen.radio.subcarriers import MAX_SUBCARRIERS

IF_RIGHT = "If it is right as it is, add --as-given."
# Below this, a wave's phase step between antennas cannot wrap, even with noise.
CLOSE_SPACING = 0.25
LIGHT_M_PER_S = 299_792_458


def check_sequences(signal: NamedArray, link: Timing) -> None:
    # Spares reading one long recording twice.
    if len(signal.slabs[0]) <= FEWEST_PAIRS and signal.size("frame") > MAX_SUBCARRIERS:
        return
    first = signal.picking(draw=0).read(
        signal.slabs[0][:PROBED_ROWS], "frame", "ue", "bs", "subcarrier"
    )
    if np.isfinite(first).all():
        csi = first.reshape(*first.shape[:2], -1, first.shape[-1])
        remedy = f"Name its axes: for that layout, --axes frame subcarrier ue bs. {IF_RIGHT}"
        require_time_along_frames(str(signal), csi, remedy)
        if not link.subcarriers_hz:
            axes = "user " * (len(signal.axes) > 3) + "bs subcarrier frame"
            remedy = f"Name its axes, such as --axes {axes}. {IF_RIGHT}"
            require_time_not_last(str(signal), csi[0], remedy)


def check_positions(signal: NamedArray, positions: Positions, site: Site) -> None:
    if not positions.seem_degrees(site.bs_position):
        return
    channels = only(signal, "ue", "bs").read(signal.slabs[0], "ue", "bs").astype(np.complex128)
    channels = channels[np.isfinite(channels).all(axis=(1, 2)) & channels.any(axis=(1, 2))]
    if len(channels) and not share_one_spot(positions.whole(), channels):
        raise UserError(
            f"{positions.name} seem to be latitude and longitude. Give their order, as --degrees "
            "lat,lon or lon,lat. If they are metres, add --as-given."
        )


def check_panels(signal: NamedArray, site: Site, order: str) -> None:
    for side, panel in (("bs", site.bs_panel), ("ue", site.ue_panel))[bool(site.stations) :]:
        vectors = probe(signal, side)
        _check_shape(str(signal), side, vectors, panel, order)
        _check_spacing(str(signal), side, vectors, panel, order, site.carrier_hz)


def _check_shape(what: str, side: str, vectors: Vectors, panel: Panel, order: str) -> None:
    """Refuse `panel` in `order`, if the waves are plane on another arrangement and not on it."""
    if len(vectors) < 8 or panel.rows * panel.columns < 4:
        return
    phases = np.exp(1j * np.angle(vectors))
    panels = panels_of(panel.size, panel.polarisations)
    if panel.polarisations == 1 and panel.size % 2 == 0:
        # Half of a small panel would fit better than the whole, just for being smaller.
        panels += [x for x in panels_of(panel.size, 2) if min(x.rows, x.columns) > 2]
    given = _flatness(on_grid(phases, panel, order))
    others = arrangements(panels, [order, *NAMED_ORDERS])
    scores = {other: _flatness(on_grid(phases, *other)) for other in others}
    best = max(scores, key=lambda other: round(scores[other], 2))
    if not given < min(0.6 * scores[best], scores[best] - 2.5 / len(vectors) ** 0.5):
        # A line's waves are plane on any panel that it is folded into, but not the other way
        # round, unless all come from one direction.
        best = Panel(1, panel.size // panel.polarisations, panel.polarisations), order
        line = on_grid(phases, *best)
        varied = abs(np.mean(line[:, :, 1:] * line[:, :, :-1].conj(), axis=0)).max() < 0.5
        folded = min(panel.rows, panel.columns) > 1 and best[0].columns >= 16 and varied
        if not (folded and _flatness(line) > max(0.95 * given, 0.2 + 2.5 / len(vectors) ** 0.5)):
            return
    other, its_order = best
    dual = f" --{side}-polarisations 2" * (other.polarisations > panel.polarisations)
    raise UserError(
        f"{what} contradicts a {side.upper()} panel of {panel} in the order {order}: its waves fit "
        f"--{side}-panel {other.rows} {other.columns}{dual} --antenna-order {its_order}, or a "
        f"mirror image or turn of that. A panel is given as rows, then columns. {IF_RIGHT}"
    )


def _flatness(phases: Complex[np.ndarray, "n polarisations columns rows"]) -> float:
    """From 0 to 1: how well all users' phases keep their step, at the panel's worst place.

    A plane wave has the same step between each two neighbours, so the steps' steps are 1.
    """

    def step(x: np.ndarray, axis: int) -> np.ndarray:
        return np.delete(x, 0, axis) * np.delete(x, -1, axis).conj()

    pairs = [(a, b) for a, b in ((2, 2), (2, 3), (3, 3)) if phases.shape[a] > 1 + (a == b)]
    bends = [step(step(phases, a), b) for a, b in pairs if phases.shape[b] > 1]
    return float(min(abs(bend.mean(axis=0)).min() for bend in bends))


def _check_spacing(
    what: str, side: str, vectors: Vectors, panel: Panel, order: str, carrier_hz: float | None
) -> None:
    """Refuse a spacing too close for the phase steps: a wave turns by 2π over a wavelength."""
    grids = on_grid(vectors, panel, order)
    for axis, spacing in zip((3, 2), panel.spacing, strict=True):
        if spacing >= CLOSE_SPACING or grids.shape[axis] == 1:
            continue
        ahead, behind = np.delete(grids, 0, axis), np.delete(grids, -1, axis)
        steps = (ahead * behind.conj()).sum(axis=(1, 2, 3))
        power = (abs(ahead) ** 2 + abs(behind) ** 2).sum(axis=(1, 2, 3)) / 2
        # The fewer pairs of antennas, the better they must agree to be more than noise.
        clear = abs(steps) > (0.6 + 0.7 / math.prod(ahead.shape[1:])) * power
        turns = abs(np.angle(steps[clear])) / (2 * np.pi)
        if (turns > spacing + 0.1).sum() > max(len(vectors) / 5, 3):
            wavelength = LIGHT_M_PER_S / carrier_hz if carrier_hz else None
            meant = (
                " ".join(f"{x / wavelength:.3g}" for x in panel.spacing)
                if wavelength
                else "0.5 0.5"
            )
            raise UserError(
                f"{what} contradicts a {side.upper()} spacing of {spacing:g} wavelengths: its "
                f"phase turns by up to {turns.max():.2f} cycles between neighbours. If that is "
                f"metres, divide it by the wavelength, as in --{side}-spacing {meant}. {IF_RIGHT}"
            )
