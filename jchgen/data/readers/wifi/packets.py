"""From a capture's packets to the arrays of one sequence."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Integer

from jchgen.base.console import note
from jchgen.base.errors import UserError, install_command
from jchgen.data.readers.stored_array import StoredArray

SUBCARRIER_SPACING_HZ = 312.5e3


class Packet(NamedTuple):
    link: str
    """In words. Packets of different links have measured different channels."""
    time_s: float
    tones: Integer[np.ndarray, " subcarriers"]
    csi: dict[tuple[int, int], Complex[np.ndarray, " subcarriers"]]
    """By receiving antenna and spatial stream."""


def csiread(path: Path) -> Any:
    try:
        import csiread
    except ImportError as error:
        raise UserError(
            f"{path} is a Wi-Fi capture, which needs csiread. {install_command('wifi')}"
        ) from error
    return csiread


def as_arrays(path: Path, packets: Iterable[Packet]) -> Iterator[StoredArray]:
    """Of the link that has the most packets."""
    found = list(packets)
    if not found:
        raise UserError(f"{path} has no packet with CSI.")
    ((link, count),) = Counter(packet.link for packet in found).most_common(1)
    if count < len(found):
        note(f"{path}: read {count:,} packets {link}, and left out {len(found) - count:,} others.")
    kept = [packet for packet in found if packet.link == link]
    antennas = sorted({antenna for packet in kept for antenna in packet.csi})
    csi = np.zeros((1, count, len(antennas), len(kept[0].tones)), np.complex64)
    for frame, packet in zip(csi[0], kept, strict=True):
        frame[[antennas.index(antenna) for antenna in packet.csi]] = list(packet.csi.values())
    arrays = {"csi": csi, "subcarriers_hz": kept[0].tones * SUBCARRIER_SPACING_HZ, "recorded": True}
    times_s = np.array([packet.time_s for packet in kept])
    steps = np.diff(times_s)
    if count > 1 and (period := np.median(steps)) > 0:  # some drivers keep no time
        times_s[1:] += np.where(steps < 0, period - steps, 0).cumsum()  # a clock may be set back
        arrays |= {"times_s": times_s, "frame_period_s": period}
    return (StoredArray.of(path, name, np.asarray(values)) for name, values in arrays.items())
