import io
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

FLAGS = ["--bs-panel", 4, 8, "--ue-panel", 2, 2, "--antenna-order", "sionna", "--out", "out"]
SOURCES = {"npz": "site.npz", "npy": "channels.npy", "mat": "cddim.mat", "h5": "lab.h5"}
SOURCES["73.mat"] = "track.mat"


@pytest.mark.parametrize("suffix", SOURCES)
def test_damaged_files_are_refused_by_name(files, refusal, suffix):
    whole = Path(SOURCES[suffix]).read_bytes()
    other = Path("site.npz" if suffix != "npz" else "lab.h5").read_bytes()
    for content in (b"", whole[:100], whole[: len(whole) // 2], pickle.dumps([1j]), other):
        Path(f"bad.{suffix}").write_bytes(content)
        assert f"bad.{suffix}: cannot be read" in refusal("convert", f"bad.{suffix}", *FLAGS)


def test_flipped_bits_in_an_npz_are_noticed(files, refusal, monkeypatch):
    monkeypatch.setattr("jchgen.importers.named_array.SLAB_BYTES", 8192)
    content = bytearray(Path("site.npz").read_bytes())
    content[20_001] ^= 1
    Path("bad.npz").write_bytes(content)
    assert "CRC" in refusal("convert", "bad.npz", "--out", "out")


def test_headers_that_claim_too_much(files, refusal):
    header = io.BytesIO()
    claim = {"descr": "<c8", "fortran_order": False, "shape": (10**12, 4, 32)}
    np.lib.format.write_array_header_1_0(header, claim)
    Path("big.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile("big.npz", "w") as archive:
        archive.writestr("channels.npy", header.getvalue())
    with h5py.File("big.h5", "w") as file:
        file.create_dataset("H", (10**13, 4, 32), "c8", chunks=(64, 4, 32))
        file.create_dataset("positions", (10**13, 3), "f8", chunks=(64, 3))
    savemat("big.mat", {"H_set": np.ones((77, 4, 32), "c8")})
    content = Path("big.mat").read_bytes()
    Path("big.mat").write_bytes(
        content.replace(np.int32(77).tobytes(), np.int32(2**30).tobytes(), 1)
    )
    for name in ("big.npy", "big.npz", "big.h5", "big.mat"):
        assert name in refusal("convert", name, *FLAGS)


def test_an_hdf5_file_cannot_pull_in_other_files(files, refusal):
    with h5py.File("outside.h5", "w") as file:
        file.create_dataset("H", (40, 4, 32), "c8", external=[("channels.npy", 128, 40960)])
    assert "other files" in refusal("convert", "outside.h5", "--positions", "users.csv", *FLAGS)


def test_degrees_in_an_array_are_refused(files, tools, refusal):
    np.save("gps.npy", (48.137, 11.575) + tools.positions[:, :2] / 1e5)
    assert "latitude" in refusal("convert", "channels.npy", "--positions", "gps.npy", *FLAGS)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert --out out", "Name a file"),
        ("convert users.csv --out out", "a file that ends in .npz"),
        ("convert site.npz --out site.npz --overwrite", "an input as well"),
        ("convert site.npz --out city.npz", "--overwrite"),
        ("convert site.npz --out-order deepmimo --out out", "only an .npz or .mat"),
        ("convert site.npz --antenna-order up,down --out out", "'up,down' is none of"),
        ("convert site.npz --variable G --out out", "no array 'G'. It has: channels complex64"),
        ("convert site.npz --bs-panel 4 4 --out out", "--bs-polarisations 2"),
        ("convert site.npz --axes user bs --out out", "has shape (40, 4, 32)"),
        ("convert site.npz --subcarrier 1 --out out", "has 1, counted from 0"),
        ("convert site.npz --nlos missing.npz --out out", "missing.npz"),
        ("convert channels.npy --out out", "--positions"),
        ("convert channels.npy channels.npy --bs-panel 4 8 --out out", "no positions"),
        ("train --bs-panel 4 8", "--data, which is missing"),
        ("inspect site.npz --out users.csv", ".png"),
    ],
)
def test_a_mistake_gets_a_short_message(files, refusal, command, message):
    assert message in refusal(*command.split())
