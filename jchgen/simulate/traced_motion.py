"""CSI sequences of users who move through a ray-traced city."""

from functools import cache

import numpy as np
from jaxtyping import Complex

from jchgen.radio.steering import steering_vector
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
    bs_offsets = scenario.site.bs_offsets()
    csi: list[np.ndarray] = []
    while len(csi) < count:
        places = rng.uniform(-scenario.radius, scenario.radius, (tracer.batch_size, 2))
        positions = scene.above_ground(places + scenario.bs_position[:2], scenario.height)
        for paths in tracer.paths(positions):
            if not len(paths.gain):
                continue
            heading = rng.uniform(0, 2 * np.pi)
            toward = paths.arrival[:, :2] @ [np.cos(heading), np.sin(heading)]
            doppler = rng.uniform(*link.speed_kmh) * link.doppler_per_kmh * toward
            over_time = paths.gain * np.exp(2j * np.pi * np.outer(np.arange(frames), doppler))
            over_array = steering_vector(bs_offsets, paths.departure).T
            over_band = np.exp(-2j * np.pi * np.outer(paths.delay_s, link.frequencies()))
            csi.append((over_time[:, None] * over_array) @ over_band)
    return np.array(csi[:count], np.complex64)


@cache
def _city(link: Link) -> tuple[Scenario, Scene, Tracer]:
    scenario = Scenario(bs_panel=(1, link.antennas), carrier_hz=link.carrier_hz, rays=RAYS)
    scene = Scene(scenario.scene, scenario.carrier_hz)
    return scenario, scene, Tracer(scene, scenario)
