"""Nexmon's `.pcap` files: a UDP datagram for each antenna and stream of each Wi-Fi packet."""

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.base.errors import UserError
from jchgen.data.readers.wifi.packets import Packet, csiread

# By a pcap's first bytes: its byte order, and the unit of its times.
PCAP = {
    "d4c3b2a1": ("<", 1e-6),
    "a1b2c3d4": (">", 1e-6),
    "4d3cb2a1": ("<", 1e-9),
    "a1b23c4d": (">", 1e-9),
}
# By the link's type: Ethernet, and Linux's two for `tcpdump -i any`.
LINK_HEADER_BYTES = {1: 14, 113: 16, 276: 20}
IP_AND_UDP_BYTES, HEADER_BYTES = 28, 18
MOST_FRAME_BYTES = 2**18
MAGIC, PORT = b"\x11\x11", (5500).to_bytes(2)
CHIPS = {
    0x0001: "4339",
    0x0003: "4358",
    0xDEAD: "4358",
    0x0065: "43455c0",
    0xA6DC: "43455c0",
    0x006A: "4366c0",
    0xE834: "4366c0",
}
# By the number of tones: the nearest to the carrier and the farthest that carry a signal.
IN_USE = {64: (1, 28), 128: (2, 58), 256: (2, 122)}


def packets(path: Path) -> Iterator[Packet]:
    @cache
    def decoder(chip: int, count: int) -> tuple[Any, np.ndarray, np.ndarray]:
        if chip not in CHIPS:
            raise UserError(
                f"{path} is from an unknown chip, {chip:#06x}. Read it with csiread, and give its "
                "CSI to jchgen.from_arrays."
            )
        reader = csiread(path).Nexmon(None, CHIPS[chip], count * 20 // 64, if_report=False)
        tones, (nearest, farthest) = np.arange(count) - count // 2, IN_USE[count]
        return reader, tones, (nearest <= abs(tones)) & (abs(tones) <= farthest)

    packet, last_number = None, None
    for time_s, datagram in _datagrams(path):
        source, number, low, high, channel, chip = struct.unpack_from("<4x6sHBBHH", datagram)
        count = _tones(len(datagram))
        reader, tones, in_use = decoder(chip, count)
        reader.pmsg(2 * MAGIC + datagram[4:])  # later firmware has the RSSI there
        link = f"from {source.hex(':')} over {reader.bw} MHz on channel {channel & 0xFF}"
        stream, core = divmod((low | high) & 0x3F, 8)  # either byte, by the chip
        if (
            not packet
            or (link, number) != (packet.link, last_number)
            or (core, stream) in packet.csi
        ):
            yield from [packet] if packet else []
            packet, last_number = Packet(link, time_s, tones, {}), number
        # The null tones hold whatever was in the chip's memory.
        packet.csi[core, stream] = (np.fft.fftshift(reader.csi[0]) * in_use).astype(np.complex64)
    yield from [packet] if packet else []


def _tones(datagram_bytes: int) -> int:
    return max((count for count in IN_USE if HEADER_BYTES + 4 * count <= datagram_bytes), default=0)


def _datagrams(path: Path) -> Iterator[tuple[float, bytes]]:
    """Each whole one of Nexmon's, and its time."""
    content = path.read_bytes()
    if content[:4].hex() not in PCAP:
        raise UserError(f"{path} is no pcap file. If it is pcapng, convert it: editcap -F pcap")
    order, unit = PCAP[content[:4].hex()]
    (link_type,) = struct.unpack_from(f"{order}I", content, 20)
    start, at = LINK_HEADER_BYTES.get(link_type, 0) + IP_AND_UDP_BYTES, 24
    while at + 16 <= len(content):
        seconds, fraction, kept, sent = struct.unpack_from(f"{order}4I", content, at)
        if kept > MOST_FRAME_BYTES or fraction * unit > 1:
            raise UserError(f"{path} is damaged after {at} bytes. Keep those: head -c {at}")
        frame, at = content[at + 16 : at + 16 + kept], at + 16 + kept
        port, datagram = frame[start - 6 : start - 4], frame[start:]
        is_whole = _tones(len(datagram)) == _tones(sent - start) > 0
        if is_whole and datagram.startswith(MAGIC) and (port == PORT or b"NEXMON" in frame[:start]):
            yield seconds + fraction * unit, datagram
