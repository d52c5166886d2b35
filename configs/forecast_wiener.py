"""forecast_fast's simpler kin, for one shape of history and one fixed Doppler band.

    jchgen train --config forecast_wiener

It trains in about 2 minutes on 2 CPU cores, and repairs nothing in its input.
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
