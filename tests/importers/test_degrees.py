from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data.geography import on_map, to_degrees

# Metres in a degree of latitude and of longitude at 48.14° on WGS 84, by the radii of curvature.
METRES, BS = np.array([111_193.0, 74_423.5, 1]), np.array([48.14, 11.57, 0])
FLAGS = {"bs_panel": (2, 4), "ue_panel": (1, 2), "antenna_order": "sionna"}


@pytest.fixture
def drive(make_samples):
    samples = make_samples(100)
    return samples | {"degrees": BS + samples["positions"][:, [1, 0, 2]] / METRES}


def table(degrees, header, order=(0, 1, 2)):
    np.savetxt("gps.csv", degrees[:, order], "%.10f", ",", header=header, comments="")
    return {"positions": Path("gps.csv")}


def named(drive, **arrays):
    np.savez("drive.npz", channels=drive["channels"], **arrays)


@pytest.mark.usefixtures("jchgen_command")
@pytest.mark.parametrize("way", ["table", "table, longitude first", "arrays", "lat,lon", "lon,lat"])
def test_every_form_gives_the_true_metres(drive, way):
    degrees, flags = drive["degrees"], {"bs_position": (48.14, 11.57, 10)}
    named(drive)
    if way == "table":
        flags |= table(degrees, "lat,lon,alt")
    elif way.startswith("table"):
        flags |= table(
            degrees, "GPS Longitude (deg),GPS Latitude (deg),GPS Altitude (m)", (1, 0, 2)
        )
    elif way == "arrays":
        named(drive, Latitude=degrees[:, :1], Longitude=degrees[:, 1:2], height=degrees[:, 2])
    else:
        order = [0, 1, 2] if way == "lat,lon" else [1, 0, 2]
        named(drive, positions=degrees[:, order])
        flags = {"degrees": way, "bs_position": np.array(flags["bs_position"])[order]}
    dataset = jchgen.read("drive.npz", **FLAGS, **flags)
    assert not dataset.unread
    from_bs = dataset.arrays()["positions"] - dataset.info.bs_position
    np.testing.assert_allclose(from_bs, drive["positions"] - (0, 0, 10), atol=0.05)
    for out in ("out.npz", "out.mat", "folder"):
        jchgen.save(dataset, out)
        assert jchgen.read(out).info == dataset.info


@pytest.mark.usefixtures("jchgen_command")
def test_mistakes_are_named(drive):
    named(drive, positions=drive["degrees"])
    with pytest.raises(UserError, match="--degrees lat,lon or lon,lat"):
        jchgen.read("drive.npz", **FLAGS)
    with pytest.raises(UserError, match="BS's position must be too"):
        jchgen.read("drive.npz", **FLAGS, degrees="lat,lon", bs_position=(0, 0, 10))
    named(drive, positions=drive["degrees"] + np.array([0, 100, 0]))
    with pytest.raises(UserError, match="Check their order"):
        jchgen.read("drive.npz", **FLAGS, degrees="lon,lat")


def test_a_dataset_moves_to_another_map(drive):
    dataset = jchgen.from_arrays(drive["channels"], drive["degrees"], degrees="lat,lon", **FLAGS)
    other = dataset.info.projection.replace("48.1", "48.2")
    moved = on_map(dataset, other)
    assert moved.info == replace(dataset.info, projection=other)
    np.testing.assert_allclose(
        to_degrees(other, moved.arrays()["positions"]), drive["degrees"], 0, 1e-9
    )


def test_a_run_takes_and_gives_degrees(jchgen_command, drive, capsys):
    degrees = drive["degrees"].copy()
    degrees[7, :2] = 0  # no fix
    dataset = jchgen.from_arrays(drive["channels"], degrees, degrees="lat,lon", **FLAGS)
    model = jchgen.fit(dataset, "run", "site_meanflow", steps=2, holdout=0)
    assert "position fix: row 7 " in capsys.readouterr().err
    degrees, metres = degrees[8:], dataset.arrays()["positions"][8:]
    np.testing.assert_allclose(model.in_degrees(metres), degrees, 0, 1e-9)
    np.testing.assert_array_equal(model.sample(degrees), expected := model.sample(metres))
    table(degrees, "longitude,latitude,height", (1, 0, 2))
    jchgen_command("sample", "run", "--positions", "gps.csv", "--out", "out.npz")
    out = np.load("out.npz")
    np.testing.assert_allclose(
        np.column_stack([out["latitude"], out["longitude"]]), degrees[:, :2], 0, 1e-9
    )
    np.testing.assert_allclose(out["channels"], expected, atol=1e-2 * abs(expected).max())
    assert not out["far"].any()
    assert jchgen.read("out.npz").info.projection == model.site.projection
