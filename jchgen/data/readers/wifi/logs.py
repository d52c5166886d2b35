"""The `.dat` logs of the Intel 5300's and the Atheros CSI tools: records after their lengths."""

import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jchgen.base.errors import UserError
from jchgen.data.readers.wifi.packets import Packet, csiread

Endian = Literal["little", "big"]

CLOCK_PERIOD_US = 2**32
INTEL_CSI, INTEL_HEADER_BYTES = 0xBB, 21
INTEL_40_MHZ, INTEL_IN_ORDER = 0x800, 0b10_01_00
ATHEROS_HEADER_BYTES = 25
ATHEROS_MHZ = {56: 20, 114: 40}


def packets(path: Path) -> Iterator[Packet]:
    content = path.read_bytes()
    if _begins(content, 0, "big", _is_intel):
        return _unwrapped(_intel(csiread(path), _records(path, content, 0, "big", _is_intel)))
    # Later versions of the Atheros tool open with a byte that tells the byte order.
    layouts: list[tuple[int, Endian]] = [(0, "little"), (0, "big"), (1, "little"), (1, "big")]
    for start, endian in layouts:
        if _begins(content, start, endian, is_sound := partial(_is_atheros, endian)):
            records = _records(path, content, start, endian, is_sound)
            return _unwrapped(_atheros(csiread(path), records, endian))
    raise UserError(f"{path} is a log of neither the Intel 5300's nor the Atheros CSI tool.")


def _begins(content: bytes, start: int, endian: Endian, is_sound: Callable[[bytes], bool]) -> bool:
    length = int.from_bytes(content[start : start + 2], endian)
    record = content[start + 2 : start + 2 + length]
    return len(record) == length and is_sound(record)


def _records(
    path: Path, content: bytes, at: int, endian: Endian, is_sound: Callable[[bytes], bool]
) -> Iterator[bytes]:
    """A logger that is stopped leaves its last record unfinished, or followed by zeros."""
    last = len(content.rstrip(b"\0"))
    while at < last and (end := at + 2 + int.from_bytes(content[at : at + 2], endian)) <= len(
        content
    ):
        if not is_sound(record := content[at + 2 : end]):
            raise UserError(f"{path} is damaged after {at} bytes. Keep those: head -c {at}")
        yield record
        at = end


def _unwrapped(packets: Iterator[Packet]) -> Iterator[Packet]:
    """From the microseconds of a clock that starts again every 72 minutes, to seconds."""
    clock_us = CLOCK_PERIOD_US / 2
    for packet in packets:
        clock_us += math.remainder(packet.time_s - clock_us, CLOCK_PERIOD_US)
        yield packet._replace(time_s=clock_us * 1e-6)


def _is_intel(record: bytes) -> bool:
    if not record or record[0] != INTEL_CSI:
        return bool(record) and record[0] in (0xC1, *range(0xD0, 0xD4))  # frames and statistics
    if len(record) < INTEL_HEADER_BYTES:
        return False
    antennas, streams, size = struct.unpack_from("<9xBB6xH", record)
    fits = size == 60 * antennas * streams + 12 <= len(record) - INTEL_HEADER_BYTES
    return fits and {antennas, streams} <= {1, 2, 3}


def _intel(csiread: Any, records: Iterator[bytes]) -> Iterator[Packet]:
    reader = csiread.Intel(None, nrxnum=3, ntxnum=3, if_report=False)
    tones = {20: csiread.scidx(20, 2), 40: csiread.scidx(40, 4)}
    for record in (record for record in records if record[0] == INTEL_CSI):
        chains, streams, selection = struct.unpack_from("9xBB5xB", record)
        antennas = {selection >> 2 * chain & 3 for chain in range(chains)} - {3}
        if len(antennas) < chains:  # the tool itself then takes the chains in order
            antennas = set(range(chains))
            record = record[:16] + bytes([INTEL_IN_ORDER]) + record[17:]
        reader.pmsg(record)
        mhz = 40 if reader.rate[0] & INTEL_40_MHZ else 20
        csi = reader.csi[0].astype(np.complex64)
        yield Packet(
            f"of {streams} stream(s) over {mhz} MHz",
            int(reader.timestamp_low[0]),
            tones[mhz],
            {(rx, tx): csi[:, rx, tx] for rx in antennas for tx in range(streams)},
        )


def _is_atheros(endian: Endian, record: bytes) -> bool:
    if len(record) < ATHEROS_HEADER_BYTES:
        return False
    size, payload = (int.from_bytes(record[at : at + 2], endian) for at in (8, 23))
    tones, antennas, streams = record[16:19]
    fits = tones in ATHEROS_MHZ and {antennas, streams} <= {1, 2, 3}
    fits &= 8 * size >= 20 * tones * antennas * streams
    return len(record) == ATHEROS_HEADER_BYTES + size + payload and (fits or not size)


def _atheros(csiread: Any, records: Iterator[bytes], endian: Endian) -> Iterator[Packet]:
    readers = {n: csiread.Atheros(None, 3, 3, tones=n, if_report=False) for n in ATHEROS_MHZ}
    tones = {count: csiread.scidx(mhz, 1) for count, mhz in ATHEROS_MHZ.items()}
    for record in (record for record in records if any(record[8:10])):
        count, antennas, streams = record[16:19]
        (reader := readers[count]).pmsg(record + bytes(2), endian)  # it reads in pairs of bytes
        csi = reader.csi[0].astype(np.complex64)
        yield Packet(
            f"of {streams} stream(s) over {ATHEROS_MHZ[count]} MHz at {reader.tx_channel[0]} MHz",
            int(reader.timestamp[0]) % CLOCK_PERIOD_US,
            tones[count],
            {(rx, tx): csi[:, rx, tx] for rx in range(antennas) for tx in range(streams)},
        )
