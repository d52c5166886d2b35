"""Wi-Fi captures, each as one sequence of raw CSI.

csiread decodes the packets. It trusts their lengths, so it gets only those that were checked.
"""

from collections.abc import Iterator
from pathlib import Path

from jchgen.data.readers.stored_array import StoredArray
from jchgen.data.readers.wifi import logs, nexmon
from jchgen.data.readers.wifi.packets import as_arrays


def read_dat(path: Path) -> Iterator[StoredArray]:
    return as_arrays(path, logs.packets(path))


def read_pcap(path: Path) -> Iterator[StoredArray]:
    return as_arrays(path, nexmon.packets(path))
