"""From a file's arrays, in any tool's layout, to a dataset in ours."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Complex, Float, Integer

from jchgen.base.errors import UserError
from jchgen.base.settings import flag
from jchgen.data.arrays import Arrays, listing
from jchgen.data.dataset import (
    Columns,
    Dataset,
    LazyBlocks,
    Timing,
    as_complex,
    as_csi,
    as_positions,
    one_row_per_draw,
)
from jchgen.data.readers.stored_array import StoredArray
from jchgen.importers import contradictions, questions
from jchgen.importers.flags import FileFlags, SequenceFlags
from jchgen.importers.formats import FORMATS, SEQUENCES, UNKNOWN, WIDEBAND, Format, recognise
from jchgen.importers.metadata import Metadata
from jchgen.importers.named_array import NamedArray
from jchgen.importers.positions import (
    Positions,
    find_positions,
    from_array,
    from_packed,
    named_degrees,
    on_a_map,
)
from jchgen.radio.antenna_order import from_order, moves, numbering
from jchgen.radio.beamspace import codebook
from jchgen.radio.panels import Panel, Site

NO_PATH = -1
PICKED_AXES = ("transmitter", "subcarrier", "time")
SITE_FLAGS = ("positions", "positions_variable", "nlos", "bs_panel", "ue_panel", "antenna_order")
ONLY_FOR_SITES = {field.name for field in fields(FileFlags)} - {
    *vars(SequenceFlags()),
    *PICKED_AXES,
}


def import_arrays(
    where: str, arrays: Arrays, flags: FileFlags, positions: Positions | None, kind: type | None
) -> Dataset[Any]:
    """Its blocks are slabs that are read in turn, and users without a path are rows of zeros.

    `positions` are those of another file. `kind` is Site or Timing, if the caller needs one.
    """
    layout, parts = recognise(where, arrays, flags)
    signal = NamedArray(tuple(part.usable() for part in parts), ())
    site_flags = [name for name in SITE_FLAGS if getattr(flags, name)]
    bare = parts[0].file.suffix.lower() == ".npy" and not flags.format
    if bare or layout is SEQUENCES:
        # Many people call a site's channels `csi`. Sequences may have a panel too.
        if site_flags == ["bs_panel"] and kind is not Site:
            unplaced = len(parts[0].shape) > 3 and (bare or not find_positions(where, arrays, None))
            site_flags = [] if kind is Timing or unplaced else site_flags
        layout = UNKNOWN if site_flags or (bare and kind is Site) else SEQUENCES
        either = layout is SEQUENCES and (bare or find_positions(where, arrays, None))
        if either and kind is None and len(parts[0].shape) == 3 and not flags.axes:
            raise UserError(
                f"{signal} has shape {parts[0].shape}. For a site's channels, give --bs-panel or "
                "--positions FILE. For one CSI sequence, give --axes frame bs subcarrier."
            )
    info = Metadata(arrays, layout, flags)

    if layout is FORMATS["jchgen"] and info.has_subcarriers and len(parts[0].shape) > 3:
        signal = _named(signal, flags.axes, WIDEBAND)
    elif flags.axes or layout.layouts:
        signal = _named(signal, flags.axes, layout)
    if kind is Timing or flags.frame_period_s:
        signal = _with_frames(signal, layout)
    if "frame" in signal.axes:
        if misplaced := [name for name in flags.given if name in ONLY_FOR_SITES]:
            raise UserError(
                f"{flag(misplaced[0])} is for a site, and {signal} is read as sequences."
            )
        signal = _picked(signal.checked(), flags, ("transmitter", "time"), rank=False)
        link = info.timing(signal)
        shared: Site | Timing = link
        times_s = info.times_s(signal)
        reads = [partial(_sequences, signal, times_s, users) for users in signal.slabs]
        if not flags.as_given:
            contradictions.check_sequences(signal, link)
    else:
        if positions is None:
            positions = _own_positions(where, arrays, flags, layout, signal)
        signal = _site_signal(signal, positions, info, layout, flags)
        shared, order = info.site(signal)
        positions, shared = on_a_map(positions, shared, flags.degrees)
        ascending = None
        if _is_wideband(signal, info, flags) and (offsets := info.subcarriers_hz(signal, True)):
            ascending = np.argsort(offsets)
            shared = replace(shared, subcarriers_hz=tuple(sorted(offsets)))
        los, far = info.array("los"), arrays.get("far")
        # Only the mark that `sample` leaves.
        is_mark = far and layout is FORMATS["jchgen"] and far.dtype.kind in "bu"
        marks = [_marks(x, positions.count) for x in (los, info.array("far") if is_mark else None)]
        slabs = _SiteSlabs(shared, order, ascending, layout, signal, positions, *marks)
        reads = [partial(slabs.read, users) for users in signal.slabs]
        if not flags.as_given:
            contradictions.check_positions(signal, positions, shared)
        if not (flags.as_given or layout.in_beamspace):
            contradictions.check_panels(signal, shared, order)
    taken = {str(part) for part in parts} | (
        {positions.name, *positions.arrays} if positions else set()
    )
    unread = [x for x, array in arrays.items() if x not in info.used and str(array) not in taken]
    draws = signal.size("draw") if "draw" in signal.axes else None
    return Dataset(where, shared, LazyBlocks(reads), draws, tuple(unread))


def positions_within(where: str, arrays: Arrays, variable: str | None) -> Positions:
    """The positions of a file, which need not have channels."""
    if array := find_positions(where, arrays, variable):
        return from_array(array, in_columns="fr" in arrays)
    if degrees := named_degrees(where, arrays):
        return degrees
    for layout in FORMATS.values():
        if layout.packed_channel is not None and (packed := arrays.get(layout.variables[0])):
            return from_packed(
                _named(NamedArray((packed.usable(),), ()), (), layout).checked(), layout
            )
    if len(arrays) != 1:
        raise UserError(
            f"{where}: name the array of positions with --positions-variable. It has: "
            f"{listing(arrays)}."
        )
    return from_array(next(iter(arrays.values())))


def _named(signal: NamedArray, given: tuple[str, ...], layout: Format) -> NamedArray:
    stored = signal.parts[0]
    options = [given] if given else [tuple(axes.split()) for axes in layout.layouts]
    missing = {axes: len(axes) - len(stored.shape) for axes in options}
    fitting = [axes for axes, n in missing.items() if n == 0 or (n > 0 and stored.from_matlab)]
    if not fitting:
        expected = " or ".join(f"[{' '.join(axes)}]" for axes in options)
        raise UserError(
            f"{signal} has shape {stored.shape}; expected the axes {expected}. Name each of its "
            "axes with --axes."
        )
    if layout is SEQUENCES and stored.from_matlab and len(stored.shape) < 4 and not given:
        raise UserError(
            f"{signal} has shape {stored.shape}, and MATLAB drops last axes of length 1. Give "
            "--axes frame bs subcarrier for one sequence, or --axes user frame bs for many."
        )
    return replace(signal, axes=min(fitting, key=len))


def _with_frames(signal: NamedArray, layout: Format) -> NamedArray:
    if not signal.axes:
        raise UserError(
            f"{signal} has shape {signal.parts[0].shape}, and the file does not name its axes. "
            "Name them, such as --axes user frame bs subcarrier, or give --format."
        )
    if "frame" in signal.axes or layout.packed_channel is not None:
        return signal
    axes = tuple("frame" if axis == layout.frames else axis for axis in signal.axes)
    return replace(signal, axes=axes)


def _picked(signal: NamedArray, flags: FileFlags, axes: tuple[str, ...], rank: bool) -> NamedArray:
    for axis in PICKED_AXES:
        index, size = getattr(flags, axis), signal.size(axis)
        if index is not None and axis not in axes:
            raise UserError(f"--{axis} is for a site's channels, and {signal} holds sequences.")
        if index is not None and index >= size:
            raise UserError(f"--{axis} {index}: {signal} has {size}, counted from 0.")
        signal = signal if index is None else signal.picking(**{axis: index})
    for axis in axes:
        if signal.size(axis) > 1 and axis not in signal.picks:
            raise questions.index_question(signal, axis, rank)
    return signal


def _sequences(
    signal: NamedArray, times_s: Float[np.ndarray, "users frames"] | None, users: range
) -> Columns:
    """The antennas of a UE that has several stand side by side."""
    values = signal.read(users, "draw", "frame", "ue", "bs", "subcarrier")
    csi = as_csi(str(signal), values.reshape(*values.shape[:3], -1, values.shape[-1]), users.start)
    times = {} if times_s is None else {"times_s": times_s[users.start : users.stop]}
    return one_row_per_draw({"csi": csi, **times}, Timing())


def _own_positions(
    where: str, arrays: Arrays, flags: FileFlags, layout: Format, signal: NamedArray
) -> Positions:
    if "packed" in signal.axes:
        return from_packed(signal.checked(), layout)
    if array := find_positions(where, arrays, flags.positions_variable):
        return from_array(array, layout.positions_in_columns)
    if degrees := named_degrees(where, arrays):
        return degrees
    raise UserError(
        f"{where} has no positions: give --positions FILE or --positions-variable. For CSI "
        f"sequences, give --axes with a `frame`. It has: {listing(arrays)}."
    )


def _site_signal(
    signal: NamedArray, positions: Positions, info: Metadata, layout: Format, flags: FileFlags
) -> NamedArray:
    if not signal.axes:
        panels = {side: info.panel(side) for side in ("bs", "ue")}
        sizes = {side: panel.size if panel else None for side, panel in panels.items()}
        sizes["bs"] = sizes["bs"] and sizes["bs"] * info.bs_count
        candidates = questions.possible_axes(signal, {"user": positions.count, **sizes})
        if len(candidates) != 1:
            raise questions.axes_question(signal, candidates)
        signal = replace(signal, axes=candidates[0])
    if info.bs_count == signal.size("transmitter") > 1:
        if "bs" in signal.axes[: signal.axes.index("transmitter")]:
            raise UserError(f"{signal} has its transmitters after their antennas. Swap those axes.")
        signal = replace(signal, axes=tuple("bs" if x == "transmitter" else x for x in signal.axes))
    signal = signal.checked()
    if signal.size("user") != positions.count:
        raise UserError(
            f"{signal} has {signal.size('user'):,} users in its shape {signal.parts[0].shape}, "
            f"and {positions.name} has {positions.count:,}. Check both, and --axes."
        )
    if signal.size("receiver") > 1:
        raise UserError(f"{signal} has shape {signal.shape}; its second axis must have length 1.")
    if layout.packed_channel is not None:
        signal = signal.picking(packed=layout.packed_channel % signal.size("packed"))
    wideband = _is_wideband(signal, info, flags)
    one_of = tuple(axis for axis in PICKED_AXES if not (wideband and axis == "subcarrier"))
    return _picked(signal, flags, one_of, rank=True)


def _is_wideband(signal: NamedArray, info: Metadata, flags: FileFlags) -> bool:
    """A file's offsets may have outlived its axis of subcarriers. A flag is always meant."""
    meant = flags.subcarrier_spacing_hz or flags.subcarriers_hz or "subcarrier" in signal.axes
    return bool(info.has_subcarriers and meant and flags.subcarrier is None)


def _marks(array: StoredArray | None, users: int) -> Integer[np.ndarray, " users"] | None:
    if array is None:
        return None
    if np.prod(array.shape) == users and np.isin(values := array.whole(), (NO_PATH, 0, 1)).all():
        return values.ravel().astype(np.int8)
    raise UserError(f"{array} must be {users} values: true or 1, false or 0, or -1 for no path.")


@dataclass(frozen=True)
class _SiteSlabs:
    site: Site
    order: str
    ascending: Integer[np.ndarray, " subcarriers"] | None
    """The file's subcarriers, from the lowest. None: the site is narrowband."""
    layout: Format
    signal: NamedArray
    positions: Positions
    los: Integer[np.ndarray, " users"] | None
    far: Integer[np.ndarray, " users"] | None

    def read(self, users: range) -> Columns:
        channels = self.signal.read(users, "draw", "ue", "bs", "subcarrier")
        places, labels = self.positions.read(users), {}
        if self.far is not None:
            labels["far"] = self.far[users.start : users.stop] == 1
        if self.los is not None:
            los = self.los[users.start : users.stop]
            labels["los"] = los == 1
            if (los == NO_PATH).any():
                channels = np.where((los == NO_PATH)[:, None, None, None, None], 0, channels)
        channels = as_complex(str(self.signal), channels, users.start)
        if places.dtype.kind == "f" and not np.isfinite(places).all():
            unplaced = ~np.isfinite(places) & ~channels.reshape(len(users), -1).any(
                1, keepdims=True
            )
            places = np.where(unplaced, 0, places)
        places = as_positions(self.positions.name, places, users.start)
        columns = {"channels": self._ours(channels), "positions": places, **labels}
        return one_row_per_draw(columns, self.site)

    def _ours(self, channels: Complex[np.ndarray, "*batch ue bs subcarriers"]) -> np.ndarray:
        if self.layout.in_beamspace:
            # The site paper stores Fᴴ H F, with each F over the antennas in the file's order.
            ue, bs = (_fourier(x, self.order) for x in self.site.panels)
            antennas = ue @ np.moveaxis(channels, -1, 0) @ bs.conj().T
            channels = np.moveaxis(antennas, 0, -1).astype(np.complex64, order="C")
        if self.ascending is None:
            channels = channels[..., 0]
        elif (np.diff(self.ascending) < 0).any():
            channels = channels.take(self.ascending, axis=-1)
        return from_order(self.site, channels, self.order)


def _fourier(panel: Panel, order: str) -> Complex[np.ndarray, "antennas antennas"]:
    """Beams are numbered from the first antenna, whichever corner that is in."""
    index = numbering(panel, ",".join(moves(order)).replace("up", "down").replace("left", "right"))
    return codebook(panel)[np.ix_(index, index)]
