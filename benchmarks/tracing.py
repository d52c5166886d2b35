"""Ray tracing: jchgen's tracer beside Sionna's PathSolver, on the same users of Munich."""

import numpy as np

from benchmarks.results import Results
from benchmarks.timing import timed
from jchgen.radio.paths import response
from jchgen.simulate.scenario import Scenario
from jchgen.simulate.scene import Scene
from jchgen.simulate.sionna_rt import rt
from jchgen.simulate.tracer import Tracer

WORK = "Munich, 300,000 rays"


def run(results: Results) -> None:
    scenario = Scenario(rays=300_000)
    scene = Scene(scenario.scene, scenario.carrier_hz)
    tracer = Tracer(scene, scenario)
    places = scenario.bs_position[:2] + np.random.default_rng(0).uniform(-70, 70, (4096, 2))
    users = scene.above_ground(places, scenario.height)
    users = users[~scene.is_covered(users)][: tracer.batch_size]

    def channels() -> list[np.ndarray]:
        return [response(paths, scenario.site.panels) for paths in tracer.paths(users)]

    results.add(WORK, **timed(channels, len(users), 5))

    sionna, solver = scene.sionna, rt.PathSolver(deterministic=True)
    sionna.tx_array, sionna.rx_array = (
        rt.PlanarArray(num_rows=rows, num_cols=columns, pattern="iso", polarization="V")
        for rows, columns in (scenario.bs_panel, scenario.ue_panel)
    )
    sionna.add(rt.Transmitter("bs", list(scenario.bs_position)))

    def solve() -> np.ndarray:
        paths = solver(sionna, samples_per_src=scenario.rays, refraction=False, diffraction=True)
        return paths.cfr([0.0], normalize_delays=False, out_type="numpy")

    for batch in (1, 32):
        for number in range(len(sionna.receivers), batch):
            sionna.add(rt.Receiver(f"ue{number}", users[number].tolist()))
        results.add(WORK, "Sionna's PathSolver", **timed(solve, batch, 5))
