"""Plane waves, written out from each tool's own geometry and saved in its layout."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

BS = np.array([0.0, 0.0, 20.0])


def places(tool, rows, columns, polarisations=1):
    """The y and z, in half wavelengths, and the polarisation of each antenna of a tool."""
    index = np.arange(rows * columns * polarisations)
    if tool == "sionna":
        pol, column, from_top = np.unravel_index(index, (polarisations, columns, rows))
        row = rows - 1 - from_top
    elif tool == "deepmimo":
        pol, row, column = np.unravel_index(index, (polarisations, rows, columns))
    else:
        column, row, pol = np.unravel_index(index, (columns, rows, polarisations))
    return column, row, pol


class Tools:
    bs_position = BS
    positions = np.random.default_rng(0).uniform((15, -40, 1), (60, 40, 2), (40, 3)).astype("f4")

    def waves(self, tool, bs=(4, 8), ue=(2, 2), positions=None):
        to_user = (self.positions if positions is None else positions) - BS
        _, y, z = (to_user / np.linalg.norm(to_user, axis=1, keepdims=True)).T[..., None]

        def response(sign, panel):
            column, row, pol = places(tool, *panel)
            return np.exp(1j * np.pi * sign * (y * column + z * row)) * (-0.5) ** pol

        return (1e-4 * response(-1, ue)[:, :, None] * response(1, bs)[:, None]).astype("c8")

    @staticmethod
    def save_v73(path, **arrays):
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, values in arrays.items():
                values = np.atleast_2d(values)
                while values.ndim > 2 and values.shape[-1] == 1:
                    values = values[..., 0]
                if np.iscomplexobj(values):
                    values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
                file.create_dataset(name, data=values.T, compression="gzip")
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")

    def write_all(self, folder):
        """The files that the manual's commands name."""
        ours, where = self.waves("sionna"), self.positions
        noise = np.random.default_rng(1).normal(size=ours.shape).astype("c8")
        np.savetxt(folder / "users.csv", where, delimiter=",", header="x,y,z", comments="")
        np.save(folder / "channels.npy", ours)
        np.savez(
            folder / "site.npz", channels=ours, positions=where, bs_panel=(4, 8), ue_panel=(2, 2)
        )

        cfr = np.stack([noise, ours, noise], axis=-1)[:, :, None, :, None]
        np.savez(folder / "paths.npz", cfr=cfr, positions=where)

        with_lost = np.insert(self.waves("deepmimo"), 5, 0, axis=0)[..., None]
        np.savez(
            folder / "city.npz",
            channel=with_lost,
            rx_pos=np.insert(where, 5, 9, axis=0),
            los=np.insert(np.ones(40, int), 5, -1),
            tx_pos=BS[None],
        )

        fr = self.waves("quadriga").transpose(1, 2, 0)[:, :, None]
        self.save_v73(folder / "track.mat", fr=fr, rx_position=where.T)
        linear = self.waves("sionna", (1, 32), (1, 4))
        savemat(folder / "cddim.mat", {"H_set": linear, "rx_positions": where})
        savemat(folder / "drive.mat", {"run": {"H": ours.transpose(2, 1, 0), "xyz": where.T}})
        with h5py.File(folder / "lab.h5", "w") as file:
            grid = self.waves("deepmimo").reshape(40, 4, 4, 8)
            file["csi/iq"] = np.stack([grid.real, grid.imag], axis=-1)
            file["csi/where"] = where

        coordinates = np.broadcast_to(where[:, None, None], (*ours.shape, 3))
        combined = np.concatenate([ours[..., None], coordinates], -1)[:, :, None, :, None, None]
        np.savez_compressed(folder / "LoS.npz", combined_array=combined[:25])
        np.savez_compressed(folder / "NLoS.npz", combined_array=combined[25:])
        np.savez(folder / "3gpp.npz", ChanPos=np.roll(combined, -1, axis=-1)[:, None])
        f2, f4, f8 = (np.fft.fft(np.eye(n), norm="ortho") for n in (2, 4, 8))
        beams = np.kron(f2, f2).conj().T @ ours @ np.kron(f8, f4)
        np.savez(folder / "generated.npz", channels=np.stack([beams.real, beams.imag], axis=1))
        np.save(folder / "coords.npy", where.astype("c8"))


@pytest.fixture(scope="session")
def tools():
    return Tools()


@pytest.fixture
def files(tools, jchgen_command, tmp_path):
    """Every tool's file, in the folder in which commands run."""
    tools.write_all(tmp_path / "cwd")
