"""The default predictor, for any link: learned Doppler spectra and a Wiener filter.

    jchgen train --data recording.npz --init pretrained

`pretrained` is this model, trained over many links. docs/benchmarks.md has its scores.
Without --init, it learns one link from nothing.
"""

from jchgen.forecast.any_link.family import AnyLinkConfig
from jchgen.simulate.synthetic import Synthetic
from jchgen.training.config import Optimizer

config = AnyLinkConfig(
    synthetic=Synthetic(varied=0.5),
    snr_db=(-10.0, 30.0),
    steps=600,
    batch_size=8,
    validations=2,
    optimizer=Optimizer(
        learning_rate=3e-3, warmup=0.02, decay="cosine", beta2=0.95, clip_norm=1.0, ema_decay=0.99
    ),
)
