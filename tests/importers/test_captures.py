"""Wi-Fi captures, written bit by bit as each tool's driver does."""

import re
import shlex
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.importers.opening import read_positions

TIMES_US = 2**32 - 2500 + np.array([0, 1000, 2100, 3000, 5000, 6000])


@pytest.fixture(autouse=True)
def _with_csiread(require, jchgen_command):
    require("csiread")


def integers(*shape):
    return np.random.default_rng(0).integers(1, 100, (*shape, 2)) @ [1, -1j]


def packed(fields, size):
    """From (value, bits), the lowest bits first."""
    number = 0
    for value, bits in reversed(fields):
        number = number << bits | int(value) % 2**bits
    return number.to_bytes(size, "little")


def intel(csi, time_us, antennas=(0, 1, 2), rate=0x100):
    """`csi` is [rx, tx, tone], and chain i has measured `antennas[i]`."""
    chains, fields = csi[list(antennas)], []
    for tone in chains.transpose(2, 0, 1):
        fields += [(0, 3), *((part, 8) for x in tone.ravel() for part in (x.real, x.imag))]
    size, selection = 60 * chains[..., 0].size + 12, sum(a << 2 * i for i, a in enumerate(antennas))
    header = struct.pack("<I4xBB5xBHH", time_us % 2**32, *chains.shape[:2], selection, size, rate)
    return struct.pack(">HB", 21 + size, 0xBB) + header + packed(fields, size)


def atheros(csi, time_us, order="<"):
    fields = [(part, 10) for x in csi.transpose(2, 0, 1).ravel() for part in (x.imag, x.real)]
    size, (rx, tx, tones) = -(-len(fields) * 10 // 8), csi.shape
    header = (27 + size, time_us % 2**32, size, 2437, tones, rx, tx, 2)
    return struct.pack(f"{order}HQHH4xBBB4xH", *header) + packed(fields, size) + b"hi"


def nexmon(words, time_us, number, antenna=0, source=b"abcdef", chip=0x65):
    header = struct.pack("<2sbB6sHHHH", b"\x11\x11", -50, 8, source, number, antenna, 36, chip)
    frame = b"\xff" * 6 + b"NEXMON" + bytes(30) + header + np.fft.ifftshift(words).tobytes()
    return struct.pack("<4I", *divmod(time_us, 10**6), len(frame), len(frame)) + frame


def as_words(csi):
    return np.stack([csi.real, csi.imag], axis=-1).astype("<i2").view("<u4")[..., 0]


PCAP_HEADER = struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 2**16, 1)


def read(name, records):
    Path(name).write_bytes(b"".join(records))
    dataset = jchgen.read(name)
    assert dataset.info.recorded
    assert not dataset.unread
    arrays = dataset.arrays()
    np.testing.assert_allclose(np.diff(arrays["times_s"][0]), np.diff(TIMES_US) * 1e-6, atol=5e-7)
    assert dataset.info.frame_period_s == pytest.approx(1e-3, rel=1e-3)
    return arrays["csi"][0], [hz / 312.5e3 for hz in dataset.info.subcarriers_hz]


@pytest.mark.parametrize(
    ("rate", "tones"),
    [(0x100, [*range(-28, 0, 2), *range(-1, 28, 2), 28]), (0x900, [*range(-58, 59, 4)])],
)
def test_intel_5300(capsys, rate, tones):
    csi = integers(6, 3, 2, 30)
    chains = [(0, 1, 2), (2, 0, 1), (1, 2), (0, 1, 2), (0, 2, 1), (0, 1, 2)]
    records = [intel(*each, rate) for each in zip(csi, TIMES_US, chains, strict=True)]
    one_stream, payload = intel(csi[0, :, :1], TIMES_US[2], rate=rate), b"\0\4\xc1abc"
    stored, found = read(
        "a.dat", [payload, *records[:3], one_stream, *records[3:], records[0][:50]]
    )
    csi[2, 0] = 0
    np.testing.assert_array_equal(stored, csi.reshape(6, 6, 30))
    assert found == tones
    assert "read 6 packets of 2 stream(s)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "order", "shape", "nearest", "farthest"),
    [
        (b"", "<", (1, 1, 56), 1, 28),
        (b"", ">", (3, 2, 56), 1, 28),
        (b"\xff", ">", (3, 3, 114), 2, 58),
    ],
)
def test_atheros(first, order, shape, nearest, farthest):
    csi = 5 * integers(6, *shape)
    records = [atheros(*each, order) for each in zip(csi, TIMES_US, strict=True)]
    stored, tones = read("a.dat", [first, atheros(np.zeros((0, 0, 0)), 0, order), *records])
    np.testing.assert_array_equal(stored, csi.reshape(6, -1, shape[2]))
    assert tones == [k for k in range(-farthest, farthest + 1) if abs(k) >= nearest]


@pytest.mark.parametrize(("count", "in_use"), [(64, 56), (128, 114), (256, 242)])
def test_nexmon(count, in_use):
    csi, times_us = integers(6, 2, count), (1_700_000_000 * 10**6 + TIMES_US).tolist()
    records = [
        nexmon(as_words(csi[frame, core]), times_us[frame] + 40 * core, frame // 2, core << 8)
        for frame in range(6)
        for core in range(2 - (frame == 3))
    ]
    other = nexmon(as_words(csi[0, 0]), times_us[0], 9, source=b"ghijkl")
    noise = struct.pack("<4I", 0, 0, 400, 400) + bytes(400)
    stored, tones = read("a.pcap", [PCAP_HEADER, other, noise, *records, other[:99]])
    csi[3, 1], used = 0, stored.any(axis=(0, 1))
    np.testing.assert_array_equal(stored, csi * used)
    assert tones == list(range(-count // 2, count // 2))
    assert used.sum() == in_use
    assert used[1:].tolist() == used[:0:-1].tolist()
    assert not used[count // 2]


@pytest.mark.parametrize(("chip", "mantissa", "exponent"), [(0x03, 9, 5), (0x6A, 12, 6)])
def test_nexmons_floating_point_chips(chip, mantissa, exponent):
    csi = integers(64)
    real, negative = csi.real.astype("u4"), (-csi.imag).astype("u4") | 1 << mantissa - 1
    words = (real << mantissa | negative) << exponent | 3
    stored, _ = read("a.pcap", [PCAP_HEADER, *(nexmon(words, t, 0, chip=chip) for t in TIMES_US)])
    np.testing.assert_allclose(stored[0, 0, 33:61] / stored[0, 0, 33], csi[33:61] / csi[33], 1e-6)


SOUND = intel(integers(3, 1, 30), 0)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.dat", b"", "neither"),
        ("a.dat", b"1 2 3\n" * 9000, "neither"),
        ("a.dat", SOUND + SOUND[:11] + b"\x09" + SOUND[12:], f"damaged.*head -c {len(SOUND)}"),
        ("a.pcap", b"\x0a\x0d\x0d\x0a" + bytes(99), "pcapng"),
        ("a.pcap", PCAP_HEADER, "no packet with CSI"),
        ("a.pcap", PCAP_HEADER + nexmon(np.ones(64, "u4"), 0, 0, chip=7), "unknown chip, 0x0007"),
    ],
    ids=range(6),
)
def test_a_bad_capture_is_explained(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        jchgen.read(name)


def test_time_goes_on_when_a_clock_is_set_back():
    records = [intel(integers(3, 1, 30), time) for time in (9000, 10000, 11000, 5, 1005)]
    Path("a.dat").write_bytes(b"".join(records))
    np.testing.assert_allclose(np.diff(jchgen.read("a.dat").arrays()["times_s"]), 1e-3)


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "csiread", None)
    Path("a.dat").write_bytes(SOUND)
    with pytest.raises(UserError, match=r"\[wifi\]"):
        jchgen.read("a.dat")


def test_a_log_without_a_clock_has_no_times_and_a_table_may_end_in_dat():
    Path("a.dat").write_bytes(5 * SOUND + bytes(300))
    assert {name: x.shape for name, x in jchgen.read("a.dat").arrays().items()} == {
        "csi": (1, 5, 3, 30)
    }
    Path("users.dat").write_text("x y z\n10 20 1.5\n30 40 1.5\n")
    assert read_positions(Path("users.dat")).tolist() == [[10, 20, 1.5], [30, 40, 1.5]]


@pytest.mark.slow
def test_the_manuals_commands(jchgen_command):
    still = 0.6 * integers(3, 1, 30)
    turns = np.exp(2j * np.pi * np.random.default_rng(1).random(60))
    records = [intel((still * turn).round(), 1000 * at) for at, turn in enumerate(turns)]
    Path("capture.dat").write_bytes(b"".join(records))
    page = (Path(__file__).parents[2] / "docs/captures.md").read_text("utf-8")
    for command in re.findall(r"^jchgen (.*)", page, re.MULTILINE):
        jchgen_command(*shlex.split(command))
    assert np.load("capture.npz")["csi"].shape == (1, 60, 3, 30)
    forecast, last = np.load("forecast.npz")["csi"].mean(axis=1), still[:, 0] * turns[-1]
    assert (abs(forecast - last) ** 2).mean() < 0.01 * (abs(last) ** 2).mean()
