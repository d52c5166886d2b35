"""Ray tracing: jchgen's tracer beside Sionna's PathSolver, on the same users of Munich.

python -m benchmarks.export --out runs/benchmarks/export.json
"""

from pathlib import Path

import numpy as np
import tyro

from benchmarks.timing import Results, median_seconds
from jchgen.simulate.scenario import Scenario
from jchgen.simulate.scene import Scene
from jchgen.simulate.sionna_rt import rt
from jchgen.simulate.tracer import Tracer


def main(out: Path, rays: int = 300_000) -> None:
    results, scenario = Results(out), Scenario(rays=rays)
    scene = Scene(scenario.scene, scenario.carrier_hz)
    tracer = Tracer(scene, scenario)
    places = scenario.bs_position[:2] + np.random.default_rng(0).uniform(-70, 70, (4096, 2))
    users = scene.above_ground(places, scenario.height)
    users = users[~scene.is_covered(users)][: tracer.batch_size]
    seconds = median_seconds(lambda: tracer.channels(users), 5)
    results.add("ray tracing", "jchgen", ms_per_user=1e3 * seconds / len(users))

    sionna, solver = scene.sionna, rt.PathSolver(deterministic=True)
    sionna.tx_array, sionna.rx_array = (
        rt.PlanarArray(num_rows=rows, num_cols=columns, pattern="iso", polarization="V")
        for rows, columns in (scenario.bs_panel, scenario.ue_panel)
    )
    sionna.add(rt.Transmitter("bs", list(scenario.bs_position)))

    def solve() -> np.ndarray:
        paths = solver(sionna, samples_per_src=rays, refraction=False, diffraction=True)
        return paths.cfr([0.0], normalize_delays=False, out_type="numpy")

    for batch in (1, 32):
        for number in range(len(sionna.receivers), batch):
            sionna.add(rt.Receiver(f"ue{number}", users[number].tolist()))
        label = f"PathSolver, {batch} per call"
        results.add("ray tracing", label, ms_per_user=1e3 * median_seconds(solve, 5) / batch)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
