"""The default predictor: learned Doppler spectra and a Wiener filter give all frames at once.

    jchgen train --config forecast_fast

It trains in about 2 minutes on 2 CPU cores. docs/benchmarks.md has its scores.
"""

from jchgen.forecast.wiener import WienerConfig
from jchgen.simulate.synthetic import Synthetic
from jchgen.training.config import Optimizer

config = WienerConfig(
    synthetic=Synthetic(varied=0.5),
    snr_db=(-10.0, 30.0),
    steps=600,
    batch_size=8,
    validations=2,
    optimizer=Optimizer(
        learning_rate=3e-3, warmup=0.02, decay="cosine", beta2=0.95, clip_norm=1.0, ema_decay=0.99
    ),
)
