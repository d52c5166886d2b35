"""CSI sequences of users who move through a ray-traced city."""

from functools import cache

import numpy as np
from jaxtyping import Complex

from jchgen.radio.paths import response
from jchgen.simulate.link import Link
from jchgen.simulate.scenario import Scenario
from jchgen.simulate.scene import Scene
from jchgen.simulate.tracer import Tracer

RAYS = 300_000


def sequences(
    link: Link, count: int, frames: int, rng: np.random.Generator
) -> Complex[np.ndarray, "count frames antennas subcarriers"]:
    """As in Sionna's own time evolution, paths keep their directions and turn at their Doppler."""
    scenario, scene, tracer = _city(link)
    csi: list[np.ndarray] = []
    while len(csi) < count:
        places = rng.uniform(-scenario.radius, scenario.radius, (tracer.batch_size, 2))
        positions = scene.above_ground(places + scenario.bs_position[:2], scenario.height)
        for paths in tracer.paths(positions):
            if not len(paths.gains):
                continue
            heading = rng.uniform(0, 2 * np.pi)
            toward = paths.arrivals[:, :2] @ [np.cos(heading), np.sin(heading)]
            dopplers = rng.uniform(*link.speed_kmh) * link.doppler_hz_per_kmh * toward
            moving = paths._replace(dopplers_hz=dopplers)
            csi.append(response(moving, link.panels, link.frequencies(), link.times(frames))[:, 0])
    return np.array(csi[:count], np.complex64)


@cache
def _city(link: Link) -> tuple[Scenario, Scene, Tracer]:
    panel = link.panels.bs
    scenario = Scenario(bs_panel=(panel.rows, panel.columns), carrier_hz=link.carrier_hz, rays=RAYS)
    scene = Scene(scenario.scene, scenario.carrier_hz)
    return scenario, scene, Tracer(scene, scenario)
