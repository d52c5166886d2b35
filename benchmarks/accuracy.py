"""The shipped predictor on links that no test file has.

python -m benchmarks.accuracy wifi
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from jaxtyping import Complex

import jchgen
from benchmarks import wifi
from jchgen.data.built_in import PATHS_FILE, wideband_site
from jchgen.data.dataset import Dataset, Timing, concatenate, take
from jchgen.forecast.evaluation.scoring import evaluate
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, response
from jchgen.radio.subcarriers import even_grid
from jchgen.simulate.link import Link

PRETRAINED = Path("pretrained")
SEQUENCES, FRAMES, DRAWS = 100, 40, 30
WALKING_M_PER_S = (0.2, 1.5)
TWIN_USERS, TWIN_SEQUENCES, TUNING_STEPS = 200, 1000, 300
SUBCARRIERS_HZ, FRAME_PERIOD_S, SPEED_KMH = even_grid(8, 720e3), 1e-3, (10.0, 50.0)


def main(case: Literal["wifi", "twin"], /) -> None:
    """
    Args:
        case: A walking Wi-Fi receiver's raw CSI; or motion through the built-in site, also
            after tuning on that site's twin.
    """
    if case == "wifi":
        csi = wifi.recordings(SEQUENCES, FRAMES, WALKING_M_PER_S, seed=1)
        _report([PRETRAINED], wifi.LINK, csi, snr_db=100)  # it has its own noise
        return
    site = wideband_site()
    users = take(concatenate(site.blocks), np.s_[:TWIN_USERS])
    link = Timing(FRAME_PERIOD_S, subcarriers_hz=SUBCARRIERS_HZ, panel=site.info.panels.bs)
    with tempfile.TemporaryDirectory() as folder:
        twin = jchgen.fit(Dataset.in_memory("site", site.info, users), f"{folder}/twin", holdout=0)
        tracks = twin.draw_tracks(TWIN_SEQUENCES, FRAMES, FRAME_PERIOD_S, SPEED_KMH)
        csi = _of_one_antenna(twin.sequences(tracks, subcarriers_hz=SUBCARRIERS_HZ), site.info)
        tuned, data = Path(folder, "tuned"), Dataset.in_memory("twin", link, {"csi": csi})
        jchgen.fit(data, tuned, init="pretrained", steps=TUNING_STEPS)
        _report([PRETRAINED, tuned], link, _traced_motion(site.info), snr_db=20)


def _traced_motion(site: Site) -> Complex[np.ndarray, "n frames antennas subcarriers"]:
    """From the traced paths of the last users, whom the twin has not seen."""
    with np.load(PATHS_FILE) as file:
        paths = Paths(
            **{name: x[-SEQUENCES:].astype(np.result_type(x, float)) for name, x in file.items()}
        )
    rng = np.random.default_rng(0)
    heading, speed = rng.uniform(
        (0, SPEED_KMH[0]), (2 * np.pi, SPEED_KMH[1]), (SEQUENCES, 1, 2)
    ).T.mT
    toward = paths.arrivals[..., 0] * np.cos(heading) + paths.arrivals[..., 1] * np.sin(heading)
    dopplers = speed * toward * replace(Link(), carrier_hz=site.carrier_hz).doppler_hz_per_kmh
    times = FRAME_PERIOD_S * np.arange(FRAMES)
    csi = response(
        paths._replace(dopplers_hz=dopplers), site.panels, np.array(SUBCARRIERS_HZ), times
    )
    return _of_one_antenna(csi[:, :, 0], site)


def _of_one_antenna(csi: np.ndarray, site: Site) -> np.ndarray:
    """The UE's first, with each sequence at unit power."""
    csi = csi[:, :, : site.panels.bs.size]
    return (csi / np.mean(abs(csi) ** 2, (1, 2, 3), keepdims=True) ** 0.5).astype(np.complex64)


def _report(runs: Sequence[Path], link: Timing, csi: np.ndarray, snr_db: float) -> None:
    data = Dataset.in_memory("test", link, {"csi": csi})
    scored = evaluate(runs, data, snrs_db=[snr_db], draws=DRAWS, steps=[], seed=0)
    for result in (*scored.runs, *scored.baselines):
        scores = result.scores[f"{snr_db:g} dB"]
        coverage = f", coverage {x:.3f}" if (x := scores.get("coverage90")) else ""
        print(f"{Path(result.name).name}: NMSE {scores['nmse_db']:.2f} dB{coverage}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
