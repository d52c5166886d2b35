"""A loaded scene, and what vertical rays tell about a place in it."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jchgen.base.errors import UserError, reading
from jchgen.simulate.sionna_rt import mi, rt


def as_points(positions: Float[np.ndarray, "n 3"]) -> Any:
    return mi.Point3f(np.ascontiguousarray(positions.T, np.float32))


class Scene:
    def __init__(self, name: str, carrier_hz: float) -> None:
        path = _scene_file(name)
        with reading(path, "a Mitsuba scene for Sionna"):
            self.sionna = rt.load_scene(str(path))
        try:
            self.sionna.frequency = carrier_hz
        except ValueError as error:
            raise UserError(f"--carrier-hz {carrier_hz:g} does not suit {name}: {error}") from error
        self.mitsuba = self.sionna.mi_scene
        self._file = path

    def fingerprint(self) -> str:
        """Changes with the XML and with the meshes that it refers to."""
        meshes = [
            mesh.vertex_positions_buffer().numpy().tobytes() for mesh in self.mitsuba.shapes()
        ]
        return hashlib.sha256(b"".join([self._file.read_bytes(), *sorted(meshes)])).hexdigest()[:16]

    def is_covered(self, positions: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, " n"]:
        """Whether there is a surface straight above: a roof, or the ground."""
        return np.array(self.mitsuba.ray_test(_upward(positions)))

    def above_ground(
        self, places: Float[np.ndarray, "n 2"], height: float
    ) -> Float[np.ndarray, "n 3"]:
        """The ground is the lowest surface at a place, or z = 0 where there is none."""
        below = np.full(len(places), self.mitsuba.bbox().min.z - 1.0)
        hit = self.mitsuba.ray_intersect(_upward(np.column_stack([places, below])))
        ground = np.where(np.array(hit.is_valid()), np.array(hit.p.z), 0.0)
        return np.column_stack([places, ground.round(3) + height])


def _upward(origins: Float[np.ndarray, "n 3"]) -> Any:
    return mi.Ray3f(as_points(origins), mi.Vector3f(0, 0, 1))


def _scene_file(name: str) -> Path:
    built_in = {path.stem: path for path in Path(rt.scene.munich).parents[1].glob("*/*.xml")}
    if name in built_in:
        return built_in[name]
    if not Path(name).is_file():
        raise UserError(f"--scene {name}: no such file, and none of {', '.join(sorted(built_in))}.")
    return Path(name)
