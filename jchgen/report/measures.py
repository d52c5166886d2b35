"""How each score is shown and judged."""

from typing import NamedTuple


class Measure(NamedTuple):
    words: str
    unit: str = ""
    better: int = 0
    """1 if higher is, -1 if lower is, and 0 if neither."""
    least: float = 0.0
    """A smaller difference is not called one."""

    @property
    def axis(self) -> str:
        return self.words + f" ({self.unit})" * bool(self.unit)

    @property
    def heading(self) -> str:
        return self.axis[0].upper() + self.axis[1:] + ("", " ↑", " ↓")[self.better]


MEASURES = {
    "energy": Measure("energy", "", -1, 0.002),
    "cosine": Measure("cosine", "", 1, 0.002),
    "match": Measure("match of a draw", "", 1, 0.005),
    "best_guess_match": Measure("match of the best guess", "", 1, 0.005),
    "rank_w1": Measure("rank W1", "", -1, 0.01),
    "gain_error_db": Measure("gain error", "dB", -1, 0.1),
    "log_delay_spread_w1": Measure("delay spread W1", "decades", -1, 0.005),
    "beam_distance_wrapped": Measure("beam distance", "beams", -1, 0.02),
    **{f"top{k}_beam": Measure(f"top-{k} beam accuracy", "", 1, 0.005) for k in (1, 3, 5)},
    "beamforming_loss_db": Measure("beamforming loss", "dB", -1, 0.1),
    "correlation_gap": Measure("correlation gap", "", -1, 0.01),
    "doppler_error": Measure("Doppler error", "", -1, 0.01),
    "gain_coverage": Measure("gain coverage"),
    "capacity_ratio": Measure("capacity ratio"),
    "gain_bias_db": Measure("gain bias", "dB"),
    "novelty": Measure("novelty"),
    "near_copies": Measure("near copies"),
    "diversity": Measure("diversity"),
    "spread_over_error": Measure("spread over error"),
    "latency_ms": Measure("latency", "ms"),
    "nmse_db": Measure("NMSE", "dB", -1, 0.09),
    "sgcs": Measure("SGCS", "", 1, 0.002),
    "rate": Measure("rate", "bit/s/Hz", 1, 0.02),
    "coverage90": Measure("90% coverage"),
    "crps": Measure("CRPS", "data's unit", -1),
    "rate_crps": Measure("rate CRPS", "bit/s/Hz", -1, 0.01),
}


def headings(keys: list[str]) -> dict[str, str]:
    return {key: MEASURES[key].heading for key in keys}
